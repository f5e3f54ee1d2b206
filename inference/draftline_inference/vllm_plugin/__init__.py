"""The launcher puts this folder on vLLM's PYTHONPATH, so it holds `draftline_vllm` and nothing else."""
