"""Proposers: each guesses how an answer goes on."""
