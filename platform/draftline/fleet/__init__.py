"""The machines that serve: pools, their workers and their drafters."""
