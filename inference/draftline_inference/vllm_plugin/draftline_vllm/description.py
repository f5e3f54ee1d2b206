"""What this vLLM does, read from its running configuration. The pool's promises follow it."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams

_ALWAYS = (
    *("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("seed", "stop", "max_tokens", "n", "logprobs", "echo", "continue_final_message", "response_format"),
)
# Some releases refuse these beside a drafter.
_SOMETIMES = {"min_p": 0.1, "logit_bias": {0: 1.0}}


def describe(config: VllmConfig, arguments: Namespace, embeds: bool = False) -> dict[str, Any]:
    model = config.model_config
    if model.runner_type != "pooling":
        found = _generation(config, arguments)
    elif embeds:
        supported = ["dimensions"] if model.is_matryoshka else []
        found = {"kind": "embedding", "dimensions": model.embedding_size, "supported_parameters": supported}
    else:
        found = {"kind": "rerank", "supported_parameters": []}
    return found | {"drafter": _drafter(config), "device": current_platform.device_type}


def _generation(config: VllmConfig, arguments: Namespace) -> dict[str, Any]:
    supported = [*_ALWAYS, *(name for name, value in _SOMETIMES.items() if _takes(config, {name: value}))]
    if arguments.enable_auto_tool_choice:
        supported += ["tools", "tool_choice", "parallel_tool_calls"]
    if config.reasoning_config and config.reasoning_config.enabled:
        supported.append("thinking_token_budget")
    processors = config.model_config.logits_processors or ()
    draws_plainly = config.speculative_config is None or f"{__package__}.sampling:SeededDraw" in processors
    if draws_plainly and getattr(config, "use_v2_model_runner", True):  # the seeded draw needs the V2 runner
        # Without batch invariance, a logit's last bits depend on how many rows were computed with it.
        is_exact = envs.VLLM_BATCH_INVARIANT and current_platform.is_cuda()
        supported.append("reproducible" if is_exact else "reproducible_up_to_near_tie")
    return {"kind": "generation", "supported_parameters": supported}


def _takes(config: VllmConfig, setting: dict[str, Any]) -> bool:
    try:
        SamplingParams(**setting).verify(config.model_config, config.speculative_config, None, None)
    except (ValueError, VLLMValidationError):
        return False
    return True


def _drafter(config: VllmConfig) -> str | None:
    if (speculation := config.speculative_config) is None:
        return None
    name = speculation.model if speculation.model not in (None, config.model_config.model) else speculation.method
    # Callers see this, and a folder's path is no business of theirs.
    return str(Path(name).resolve().name if name.startswith(("/", ".")) else name)
