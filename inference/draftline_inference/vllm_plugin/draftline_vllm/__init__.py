"""Draftline's vLLM plug-in. It runs in vLLM's environment, so it imports only vLLM, torch, tokenizers and itself."""


def register_copy_drafts() -> None:
    """The entry point that vLLM calls in each process. It registers a DFlash2 model that names our speculator."""
    try:
        import vllm.v1.worker.gpu.spec_decode.dflash2.config  # noqa: F401
    except ModuleNotFoundError:  # an older release, in which a draft model cannot name its speculator
        return
    from vllm import ModelRegistry

    ModelRegistry.register_model("DFlash2DraftModel", f"{__name__}.speculator:CopyingDFlash2Qwen3ForCausalLM")
