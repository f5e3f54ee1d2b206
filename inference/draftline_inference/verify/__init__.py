"""Checks that a host samples from the model that it names. Start reading at `run.py`."""
