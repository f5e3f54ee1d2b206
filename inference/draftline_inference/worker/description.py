"""What `/v1/models` says about the model. The gateway publishes it, and refuses any parameter that is not listed."""

from pathlib import Path
from typing import Any

from draftline_inference.engine.request import Sampling
from draftline_inference.model import Model

_ALWAYS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens", "n"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "logprobs", "echo", "speculation"),
)


def describe(model: Model) -> dict[str, Any]:
    template, defaults, drafter = model.tokenizer.template, Sampling(), model.drafter_name
    supported: list[str] = list(_ALWAYS)
    if template:
        supported.append("continue_final_message")
    if model.tokenizer.end_tokens:  # an answer under a grammar ends with one
        supported.append("response_format")
        if template:
            supported += ["tools", "tool_choice", "parallel_tool_calls"]
    if model.tokenizer.can_think:
        supported.append("thinking_token_budget")
    if model.drafter:
        supported.append("relaxed_speculation")
    if model.target.is_batch_invariant:
        supported.append("reproducible")
    precision, stored = model.target.kernels.precision, str(model.target.embedding.dtype).removeprefix("torch.")
    return {
        "max_model_len": model.context_length,
        "quantization": stored if precision == "float32" else precision,  # of the weights
        "drafter": Path(drafter).resolve().name if drafter and Path(drafter).is_dir() else drafter,
        "default_parameters": {"temperature": defaults.temperature, "top_p": defaults.top_p},
        "thinking_switch": template.thinking_switch if template else None,
        "supported_parameters": supported,
        "escapes_control_tokens": True,
    }
