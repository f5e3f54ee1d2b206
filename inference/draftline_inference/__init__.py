"""Networks, the decoding engine, the worker server and drafter training. Nothing here knows Django."""
