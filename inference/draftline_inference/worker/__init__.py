"""The engine behind the subset of vLLM's HTTP protocol that the gateway speaks."""
