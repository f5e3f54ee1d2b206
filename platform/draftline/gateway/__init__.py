"""The routes that call models and are metered. `pipeline.py` tells the life of a call."""
