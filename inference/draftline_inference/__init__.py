"""The inference side: the torch engine and its worker, the vLLM launcher, the supervisor, and tools for drafters."""
