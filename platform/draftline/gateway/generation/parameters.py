"""The settings in force for a request: its own, over its model's published defaults, and nothing else."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from draftline.catalogue.snapshot import Offer
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.types import EFFORTS, Request, is_neutral
from draftline.protocol.worker.errors import needs_its_drafter

MAX_PREDICTION_CHARACTERS = 500_000
# A worker tokenizes a prediction for free, so it is sent only as much as could be a prompt, or fill an answer.
_PREDICTED_CHARACTERS_A_TOKEN = 8


def in_force(request: Request, offer: Offer, field_names: Mapping[str, str]) -> Request:
    """The request with its model's defaults. Refuses what would change the answer but cannot be honoured."""
    traits, toolbox = offer.traits, request.toolbox
    asked = {
        **{name: not is_neutral(name, value) for name, value in request.sampling.items()},
        "n": request.n > 1,
        "stop": request.stop,
        "logit_bias": request.logit_bias,
        "logprobs": request.top_logprobs is not None,
        "echo": request.echo,
        "continue_final_message": request.continues,
        "tools": toolbox.tools,
        "tool_choice": toolbox.tools and toolbox.choice != "auto",
        "parallel_tool_calls": toolbox.tools and toolbox.parallel is False,
        "response_format": request.response_format,
        "relaxed_speculation": request.relaxed_top_k,
        # In a chat the gateway can keep a budget itself. A plain completion's reasoning looks like any other text.
        "thinking_token_budget": request.thinking_budget is not None and request.prompts and traits.thinking_switch,
    }
    for name, is_asked in asked.items():
        if is_asked and name not in traits.honoured:
            field = "speculation.mode" if name == "relaxed_speculation" else field_names.get(name, name)
            raise unsupported(field, f"{offer.name} cannot honour `{field}`. GET /v1/models lists what each model can.")
    if request.speculation_off and traits.always_drafts:
        raise needs_its_drafter(offer.name)
    request = replace(
        request,
        sampling={
            name: value for name, value in {**traits.defaults, **request.sampling}.items() if name in traits.honoured
        },
        thinking=request.thinking if traits.thinking_switch else None,
        effort=_nearest(request.effort, traits.reasoning_efforts) if request.thinking is not False else "",
        prediction=request.prediction and _prediction(request, offer),
    )
    if request.n > 1 and request.is_greedy:  # vLLM refuses to generate the same answer several times
        return replace(request, n=1, copies=request.n)
    return request


def for_receipt(request: Request) -> dict[str, Any]:
    """The settings for a receipt. It holds none of the client's own text: stop strings, schemas or tools."""
    toolbox, n = request.toolbox, request.n * request.copies
    settings = {
        "max_tokens": request.max_tokens,
        "n": n if n > 1 else None,
        "stop_sequences": len(request.stop) or None,
        "biased_tokens": len(request.logit_bias) or None,
        "response_format": request.response_format and request.response_format["type"],
        "tool_choice": ("named" if toolbox.forced else toolbox.choice) if toolbox.tools else None,
        "parallel_tool_calls": toolbox.parallel if toolbox.tools else None,
        "relaxed_top_k": request.relaxed_top_k,
        "thinking": request.thinking,
        "reasoning_effort": request.effort or None,
        "thinking_token_budget": request.thinking_budget,
    }
    return {**request.sampling, **{name: value for name, value in settings.items() if value is not None}}


def _prediction(request: Request, offer: Offer) -> str:
    """The part of the request's prediction that a worker may be sent."""
    if (length := len(request.prediction)) > MAX_PREDICTION_CHARACTERS and "prediction" in offer.traits.honoured:
        message = f"`prediction` has {length:,} characters. Send at most {MAX_PREDICTION_CHARACTERS:,}."
        raise DraftlineError(message, param="prediction.content")
    useful = 0 if request.speculation_off else _PREDICTED_CHARACTERS_A_TOKEN * offer.context_length
    return request.prediction[: min(useful, MAX_PREDICTION_CHARACTERS)]


def _nearest(effort: str, known: tuple[str, ...]) -> str:
    """The nearest effort that the chat template knows, and the higher of two: it may refuse any other."""
    if not (effort and known):
        return ""
    return min(known, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort) - 0.1))
