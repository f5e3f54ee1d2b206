"""The routes that generate text. `pipeline.py` tells the life of a request."""
