"""Runners: each takes a pass to its device, and returns the tokens that were accepted."""
