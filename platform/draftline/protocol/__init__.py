"""What travels in and out of the gateway. It knows no pool, price or wallet.

`types.py` has the one request type and the one event type. `formats/` turns what clients send into them and back, and
`worker/` does the same for workers.
"""
