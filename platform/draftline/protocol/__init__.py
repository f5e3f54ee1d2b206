"""The wire formats of clients and workers. Nothing here knows a pool, a price or a wallet.

`types.py` has the one request type and the one event type. `formats/` turns what clients send into them and back, and
`worker/` does the same for workers.
"""
