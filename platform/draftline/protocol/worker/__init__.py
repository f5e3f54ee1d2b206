"""The client for workers, which speak a subset of vLLM's protocol. docs/architecture.md lists it."""
