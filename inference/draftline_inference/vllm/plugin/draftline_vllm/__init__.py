"""Draftline's vLLM plug-in. It runs in vLLM's environment, so it imports only vLLM, torch and itself."""
