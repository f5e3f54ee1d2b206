"""Django's PostgreSQL backend, made safe behind a pooler in transaction mode. Django looks for it in `base`."""
