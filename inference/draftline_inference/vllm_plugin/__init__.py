"""The launcher puts this folder on vLLM's PYTHONPATH, so it holds only `draftline_vllm` and its entry point."""
