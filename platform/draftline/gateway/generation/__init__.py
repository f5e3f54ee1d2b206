"""Generating text, as an operation of the pipeline. `operation.py` ties the rest together."""
