"""Checkpoints on disk and on the Hub: finding them, and reading their configs and weights."""
