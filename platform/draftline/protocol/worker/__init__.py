"""The client for workers, which speak a subset of vLLM's protocol. See docs/how-it-works/worker-protocol.md."""
