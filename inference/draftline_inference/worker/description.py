"""What the worker says of itself at /v1/models and /metrics."""

from pathlib import Path
from typing import Any

from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import SamplingParams
from draftline_inference.worker.async_engine import Load

_ALWAYS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens", "n"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "logprobs", "echo"),
    *("speculation", "prediction"),
)


def describe(model: LoadedModel) -> dict[str, Any]:
    """The model's entry. The gateway publishes it, and refuses any parameter that it does not list."""
    template, defaults, drafter = model.tokenizer.template, SamplingParams(), model.drafter_name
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


def figures(load: Load) -> dict[str, float]:
    return {
        "num_requests_running": load.running,
        "num_requests_waiting": load.waiting,
        "kv_cache_usage_perc": load.cache_usage,  # from 0 to 1, despite its name
        "generation_tokens_total": load.stats.generated,
        "spec_decode_num_drafts_total": load.stats.drafts,
        "spec_decode_num_draft_tokens_total": load.stats.drafted,
        "spec_decode_num_accepted_tokens_total": load.stats.accepted,
    }
