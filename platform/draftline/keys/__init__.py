"""Making API keys and limiting them. `accounts/credentials.py` checks one that is presented."""
