"""Stored Responses: each turn encrypted under a secret that only its id carries, so only its client can read it."""
