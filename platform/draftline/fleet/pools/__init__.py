"""Pools: their settings, join tokens and worker keys, and what they require of a worker."""
