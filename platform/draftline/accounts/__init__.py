"""Who is calling: users, organisations, roles, credentials, tiers and the audit log."""
