"""Users, organisations, API keys and the audit log."""
