"""The remedy for a vLLM that stops before it has served."""

import re

VLLM_VERSION = "0.36.0"  # the release that the presets and the plug-in are tested against
INSTALL = f"Install vllm=={VLLM_VERSION} in an environment of its own"

_REMEDIES = {
    r"draftline_vllm|logits ?processor": (
        f"This vLLM cannot take Draftline's plug-in. {INSTALL}, or do without it with --no-plugin."
    ),
    r"infer device type|NVIDIA driver|CUDA driver|libcuda|no CUDA GPUs": (
        "vLLM needs an NVIDIA GPU, with a driver for CUDA 13. Check nvidia-smi, or use the built-in engine."
    ),
    r"\bnvcc\b|\bninja\b": "Run `vllm download-kernels` in vLLM's environment.",
    r"/dev/shm|shared memory segment": "Give it more shared memory, as with the chart's sharedMemory.",
    r"out of memory|free memory|available memory|KV cache": (
        "Free the GPU, lower --max-concurrency, or add -- --max-model-len with a shorter context."
    ),
}


def remedy_for(cause: str) -> str:
    found = (remedy for signs, remedy in _REMEDIES.items() if re.search(signs, cause, re.IGNORECASE))
    return next(found, f"Check the preset and any arguments after --, and that this is vLLM {VLLM_VERSION}.")
