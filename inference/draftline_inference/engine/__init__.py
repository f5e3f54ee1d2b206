"""Decoding: requests in, tokens out, with or without a drafter."""
