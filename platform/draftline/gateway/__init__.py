"""The routes that call models and are metered. Start reading at `pipeline.py`."""
