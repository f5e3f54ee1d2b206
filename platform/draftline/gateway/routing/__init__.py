"""Finds each request a worker. docs/how-it-works/routing.md has the rules, and `router.py` applies them in order."""
