"""Draftline's vLLM plug-in. It runs in vLLM's environment, so it imports only vLLM, torch, tokenizers and itself."""
