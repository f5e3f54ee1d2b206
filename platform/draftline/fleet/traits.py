"""The parameters that a pool or a worker can honour, and the validators of a pool's traits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from draftline.protocol.types import EFFORTS, EMBEDDING, GENERATION, KINDS, RERANK, SAMPLING_RANGES

# What vLLM honours, and so what a pool is taken to honour until its workers or an admin say otherwise.
USUAL_PARAMETERS = (
    *SAMPLING_RANGES,
    *("seed", "stop", "max_tokens", "n", "logit_bias", "logprobs", "echo", "continue_final_message"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
)
# Two promises. Greedy and seeded text is the same with and without the drafter, alone or in a batch, and with a cold
# or a warm cache: always, or except where two tokens are so nearly tied that rounding decides.
EXACT, NEAR_TIE = PROMISES = ("reproducible", "reproducible_up_to_near_tie")
PARAMETERS_OF = {
    GENERATION: (
        *USUAL_PARAMETERS,
        *("thinking_token_budget", "speculation", "relaxed_speculation", "prediction", *PROMISES),
    ),
    EMBEDDING: ("dimensions",),
    RERANK: (),
}
PARAMETERS = tuple(name for names in PARAMETERS_OF.values() for name in names)
UNNAMED_DRAFTER = "unnamed"
USUAL_THINKING_SWITCH = "enable_thinking"  # a chat template that has no such variable ignores it


class WorkerTraits(NamedTuple):
    """What one worker was seen to do. These are fields of its record."""

    honours: Sequence[str] | None
    drafts: bool | None
    drafter: str | None
    engine: str
    adapters: Sequence[str] | None = None


def validate_defaults(defaults: Any) -> None:
    if not isinstance(defaults, dict):
        raise ValidationError('Give settings and their values, as in {"temperature": 0.6}.')
    for name, value in defaults.items():
        if name not in SAMPLING_RANGES:
            raise ValidationError(f"{name[:50]!r} can have no default. These can: {', '.join(SAMPLING_RANGES)}.")
        least, greatest = SAMPLING_RANGES[name]
        kinds, noun = ((int,), "a whole number") if name == "top_k" else ((int, float), "a number")
        if type(value) not in kinds or not least <= value <= greatest:
            raise ValidationError(f"{name} must be {noun} from {least} to {greatest}.")


def validate_kind(kind: str) -> None:
    if kind not in KINDS:
        raise ValidationError(f"Give one of: {', '.join(KINDS)}.")


def validate_parameters(names: Any) -> None:
    _validate_names(names, PARAMETERS)


def validate_efforts(names: Any) -> None:
    _validate_names(names, EFFORTS)


def _validate_names(names: Any, known: Sequence[str]) -> None:
    if not isinstance(names, list) or not all(name in known for name in names):
        raise ValidationError(f"Give a list of names from: {', '.join(known)}.")
