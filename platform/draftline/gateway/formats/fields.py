"""The fields that several wire formats share, and the rules for them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from draftline import json_codec
from draftline.errors import DraftlineError, unsupported
from draftline.fleet.traits import SAMPLING_RANGES
from draftline.gateway.messages import Request
from draftline.request_ids import REQUEST_PREFIX

MAX_CHOICES = 128
MAX_MESSAGES = 100_000
MAX_USER_CHARACTERS = 512
MAX_REFERENCES = 500  # a chain of 1,000 overflows the stack of a worker's grammar compiler, and so kills the worker
SCHEMA_NAME = "response"  # for a schema that comes without one
_MAX_TOKENS = 2**31 - 1  # a ceiling above this means no more than this does

Count = Annotated[int, Meta(ge=1)]
TokenId = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=512)]
Stop = Annotated[str, Meta(max_length=1000)]
Stops = Annotated[list[Stop], Meta(max_length=16)]
Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
TopLogprobs = Annotated[int, Meta(ge=0, le=20)]
LogitBias = Annotated[dict[TokenId, Annotated[float, Meta(ge=-100, le=100)]], Meta(max_length=1024)]
Budget = Annotated[int, Meta(ge=-1)]  # -1 is no limit
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# vLLM's extensions would change the answer, and we do not honour them. Each is accepted with a value that asks for
# nothing.
_EXTENSIONS: dict[str, list[Any]] = {
    "min_tokens": [0],
    "ignore_eos": [False],
    "stop_token_ids": [[]],
    "bad_words": [[]],
    "allowed_token_ids": [],
    "use_beam_search": [False],
    "include_stop_str_in_output": [False],
    "truncate_prompt_tokens": [],
    "prompt_logprobs": [],
    **{name: [] for name in ("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")},
}


class _Speculation(Struct):
    mode: Literal["exact", "off", "relaxed"] | None = None
    top_k: Annotated[int, Meta(ge=1, le=100)] | None = None
    marks: bool | None = None


class _TemplateVariables(Struct):
    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: Effort | None = None


class _Thinking(Struct):
    type: str | None = None
    budget_tokens: Budget | None = None


class Reasoning(Struct):
    effort: Effort | None = None
    # OpenRouter's
    enabled: bool | None = None
    max_tokens: Budget | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


def _sampling_type(name: str) -> Any:
    kind, (least, greatest) = int if name == "top_k" else float, SAMPLING_RANGES[name]
    return Annotated[kind, Meta(ge=least, le=greatest)] | None


_Listed = msgspec.defstruct(
    "_Listed",
    [
        *((name, Any, None) for name in _EXTENSIONS),
        *((name, _sampling_type(name), None) for name in SAMPLING_RANGES),
    ],
    kw_only=True,
)


class Body(_Listed, kw_only=True):  # type: ignore[misc, valid-type, call-arg]
    """What every format takes, whether or not its own maker does."""

    model: str
    stream: bool | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    speculation: _Speculation | None = None
    prompt_cache_key: str | None = None
    reasoning_effort: Effort | None = None
    reasoning: Reasoning | None = None
    thinking: bool | _Thinking | None = None
    enable_thinking: bool | None = None
    thinking_token_budget: Budget | None = None
    chat_template_kwargs: _TemplateVariables | None = None


def request(given: Body, *, max_tokens: int | None, user: str | None, **fields: Any) -> Request:
    """`fields` are the format's own part of the request."""
    refuse(given, _EXTENSIONS)
    speculation = given.speculation or _Speculation()
    if (speculation.mode == "relaxed") != bool(speculation.top_k):
        message = '`speculation` needs `top_k` with the mode "relaxed", and takes it with no other.'
        raise DraftlineError(message, param="speculation.top_k")
    (thinking, effort), budget = _thinking(given), _thinking_budget(given)
    return Request(
        model=given.model,
        stream=bool(given.stream),
        max_tokens=max_tokens and min(max_tokens, _MAX_TOKENS),
        sampling={name: value for name in (*SAMPLING_RANGES, "seed") if (value := getattr(given, name)) is not None},
        conversation=given.prompt_cache_key or "",
        thinking=False if budget == 0 else thinking,
        effort=effort,
        thinking_budget=budget,
        speculation_off=speculation.mode == "off",
        relaxed_top_k=speculation.top_k,
        marks_drafts=bool(speculation.marks),
        user=(user or "")[:MAX_USER_CHARACTERS].replace("\0", "\ufffd"),  # PostgreSQL cannot store a NUL
        **fields,
    )


def refuse(given: Struct, harmless: Mapping[str, Iterable[Any]], remedy: str = "Leave it out.") -> None:
    """Refuse each of these fields, unless it has one of its harmless values."""
    for name, values in harmless.items():
        if (value := getattr(given, name)) is not None and value not in values:
            raise unsupported(name, f"`{name}` is not supported. {remedy}")


def stops(given: str | Sequence[str] | None) -> list[str]:
    return [stop for stop in ([given] if isinstance(given, str) else given or []) if stop]


def json_schema_format(name: str | None, schema: dict[str, Any] | None, strict: bool | None, param: str) -> Any:
    if schema is None:
        raise DraftlineError(f"A JSON schema format needs `{param}`.", param=param)
    check_schema(schema, param)
    described = {"name": name or SCHEMA_NAME, "schema": schema, **({} if strict is None else {"strict": strict})}
    return {"type": "json_schema", "json_schema": described}


def check_schema(schema: dict[str, Any] | None, param: str) -> None:
    if json_codec.encode(schema).count(b'"$ref"') > MAX_REFERENCES:
        raise DraftlineError(f"A schema can hold at most {MAX_REFERENCES} of `$ref`. Simplify it.", param=param)


def response_id(prefix: str, request_id: str) -> str:
    """A receipt is found by the digits that the two ids share."""
    return prefix + request_id.removeprefix(REQUEST_PREFIX)


def _thinking(given: Body) -> tuple[bool | None, str]:
    """Whether to think, and how hard. A switch that is set outright outranks what an effort implies."""
    variables, reasoning = given.chat_template_kwargs or _TemplateVariables(), given.reasoning or Reasoning()
    effort = given.reasoning_effort or reasoning.effort or variables.reasoning_effort
    thinking = given.thinking
    switches = (
        given.enable_thinking,
        variables.enable_thinking,
        variables.thinking,
        (thinking.type != "disabled" if thinking.type else None) if isinstance(thinking, _Thinking) else thinking,
        reasoning.enabled,
        effort != "none" if effort else None,
        True if reasoning.max_tokens else None,
    )
    is_on = next((switch for switch in switches if switch is not None), None)
    return is_on, effort if effort and effort != "none" else ""


def _thinking_budget(given: Body) -> int | None:
    """Of several, the lowest."""
    budget = given.thinking_token_budget
    if budget is None and given.reasoning is None and given.thinking is None:
        return None
    budgets = (
        budget,
        given.reasoning.max_tokens if given.reasoning else None,
        given.thinking.budget_tokens if isinstance(given.thinking, _Thinking) else None,
    )
    return min((min(each, _MAX_TOKENS) for each in budgets if each is not None and each >= 0), default=None)
