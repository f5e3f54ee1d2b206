"""Rented pools, which their organisation pays for by the GPU-hour in place of tokens."""
