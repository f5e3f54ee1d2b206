"""The routes for tiers, management tokens, suspensions and the audit log."""
