"""The fields that several wire formats share, and the rules for them."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.types import SAMPLING_RANGES, Json, Request
from draftline.usage.labels import stored_user

MAX_CHOICES = 128
MAX_STOPS = 16
MAX_TOP_LOGPROBS = 20
MAX_MESSAGES = 100_000
MAX_REFERENCES = 500  # a chain of 1,000 overflows the stack of a worker's grammar compiler, and so kills the worker
SCHEMA_NAME = "response"  # for a schema that comes without one
_MAX_TOKENS = 2**31 - 1  # a ceiling above this means no more than this does

Count = Annotated[int, Meta(ge=1)]
TokenId = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=512)]
Stop = Annotated[str, Meta(max_length=1000)]
Stops = Annotated[list[Stop], Meta(max_length=MAX_STOPS)]
Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]
LogitBias = Annotated[dict[TokenId, Annotated[float, Meta(ge=-100, le=100)]], Meta(max_length=1024)]
Budget = Annotated[int, Meta(ge=-1)]  # -1 is no limit
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# Fields that would change the answer. A format that honours one gives it a type of its own, and any other refuses it,
# unless it has one of these values, which ask for nothing.
_HARMLESS: dict[str, list[Any]] = {
    # Those of our four formats
    **{name: [] for name in ("messages", "prompt", "input", "previous_response_id", "conversation")},
    **{name: [] for name in ("max_tokens", "max_completion_tokens", "max_output_tokens", "output_format")},
    **{name: [""] for name in ("system", "instructions", "suffix")},
    **{name: ["", []] for name in ("stop", "stop_sequences")},
    **{name: [False] for name in ("echo", "logprobs", "continue_final_message", "background")},
    **{name: [{}] for name in ("logit_bias", "text", "output_config")},
    "n": [1],
    "best_of": [1],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [True],
    "functions": [[]],
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "add_generation_prompt": [True],
    **{name: [] for name in ("audio", "web_search_options", "moderation", "thread", "compaction", "resumption")},
    # vLLM's
    **{name: [False] for name in ("ignore_eos", "use_beam_search", "include_stop_str_in_output", "watermarking")},
    **{name: [False] for name in ("return_token_ids", "return_tokens_as_token_ids")},
    **{name: [True] for name in ("skip_special_tokens", "spaces_between_special_tokens")},
    **{name: [[]] for name in ("stop_token_ids", "bad_words", "documents", "logits_processors", "logprob_token_ids")},
    **{name: [] for name in ("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")},
    **{name: [] for name in ("allowed_token_ids", "truncate_prompt_tokens", "prompt_logprobs", "prompt_embeds")},
    **{name: [] for name in ("chat_template", "add_special_tokens", "repetition_detection")},
    "min_tokens": [0],
    "length_penalty": [1],
    "vllm_xargs": [{}],
    # llama.cpp's, SGLang's and OpenRouter's
    **{name: [""] for name in ("grammar", "json_schema", "regex", "ebnf", "lora_path")},
    **{name: [1] for name in ("typical_p", "tfs_z", "repeat_penalty")},
    **{name: [0] for name in ("top_a", "mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range")},
    **{name: [-1] for name in ("top_n_sigma", "n_predict", "max_new_tokens", "thinking_budget")},
    "lora": [[]],
    "mcp_servers": [[]],
    # As JavaScript's libraries spell them
    **{name: [] for name in ("maxTokens", "topP", "topK", "stopSequences", "responseFormat", "toolChoice")},
}
# Names for one thing. A refusal points to the one that its format takes.
_SYNONYMS = (
    ("messages", "input", "prompt"),
    ("max_tokens", "max_output_tokens", "max_completion_tokens", "max_new_tokens", "n_predict", "maxTokens"),
    ("stop", "stop_sequences", "stopSequences"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("system", "instructions"),
    ("response_format", "text", "output_config", "output_format", "json_schema", "guided_json", "responseFormat"),
    ("tools", "functions"),
    ("tool_choice", "function_call", "parallel_tool_calls", "toolChoice"),
    ("continue_final_message", "add_generation_prompt"),
    ("repetition_penalty", "repeat_penalty"),
    ("thinking_token_budget", "thinking_budget"),
)
# The names that OpenAI, Anthropic and Groq give to tiers that are served here as the default one is.
_FULL_PRICE_TIERS = (
    *("", "auto", "default", "standard", "standard_only", "on_demand"),
    *("scale", "priority", "performance", "fast", "ultrafast"),
)

AnyBody = TypeVar("AnyBody", bound="BaseBody")


class _Speculation(Struct, forbid_unknown_fields=True):
    mode: Literal["exact", "off", "relaxed"] | None = None
    top_k: Annotated[int, Meta(ge=1, le=100)] | None = None
    marks: bool | None = None


class _PredictedPart(Struct):
    type: Literal["text"]
    text: str


class _Prediction(Struct):
    type: Literal["content"]
    content: str | Annotated[list[_PredictedPart], Meta(min_length=1)]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join([part.text for part in self.content])


class _TemplateVariables(Struct, forbid_unknown_fields=True):
    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: Effort | None = None


class Thinking(Struct):
    type: str | None = None
    display: str | None = None
    budget_tokens: Budget | None = None


class Reasoning(Struct):
    effort: Effort | None = None
    # OpenRouter's
    enabled: bool | None = None
    max_tokens: Budget | None = None
    exclude: bool | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


def _sampling_type(name: str) -> Any:
    kind, (least, greatest) = int if name == "top_k" else float, SAMPLING_RANGES[name]
    return Annotated[kind, Meta(ge=least, le=greatest)] | None


_Listed = msgspec.defstruct(
    "_Listed",
    [
        *((name, Any, None) for name in _HARMLESS),
        *((name, _sampling_type(name), None) for name in SAMPLING_RANGES),
    ],
    kw_only=True,
)


class BaseBody(_Listed, kw_only=True):  # type: ignore[misc, valid-type, call-arg]
    """The body's fields that every format takes here, whether or not its own vendor does."""

    model: str
    stream: bool | None = None
    service_tier: str | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    speculation: _Speculation | None = None
    prediction: _Prediction | None = None
    prompt_cache_key: str | None = None
    reasoning_effort: Effort | None = None
    reasoning: Reasoning | None = None
    thinking: bool | Thinking | None = None
    enable_thinking: bool | None = None
    include_reasoning: bool | None = None
    thinking_token_budget: Budget | None = None
    chat_template_kwargs: _TemplateVariables | None = None


def decode(body: bytes, shape: type[AnyBody], *, is_plain: bool = False) -> AnyBody:
    """Parse a body, and refuse the fields that its format does not take. A plain completion has no chat template."""
    try:
        given = json_codec.decode(body, shape, is_exact=True)
    except DraftlineError:
        # An agent that cuts a tool's output through an emoji keeps the half in its history.
        if (repaired := json_codec.without_lone_surrogates(body)) == body:
            raise
        given = json_codec.decode(repaired, shape, is_exact=True)
        turns = given.messages or given.input
        if not given.tools and not (isinstance(turns, list) and len(turns) > 1):
            raise
    _refuse(given, is_plain=is_plain)
    return given


@cache
def refused_by(shape: type) -> list[str]:
    """The fields that a format refuses: those to which it has given no type."""
    return [field.name for field in msgspec.structs.fields(shape) if field.type is Any]


@cache
def known_names() -> frozenset[str]:
    return frozenset(field.name for shape in BaseBody.__subclasses__() for field in msgspec.structs.fields(shape))


def request(given: BaseBody, *, max_tokens: int | None, user: str | None, **fields: Any) -> Request:
    """Builds a request from the fields that all formats share, and `fields`, which the format has read itself."""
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
        hides_reasoning=given.include_reasoning is False or bool(given.reasoning and given.reasoning.exclude),
        speculation_off=speculation.mode == "off",
        is_flex=is_flex(given.service_tier),
        relaxed_top_k=speculation.top_k,
        marks_drafts=bool(speculation.marks),
        prediction=given.prediction.text if given.prediction else "",
        user=stored_user(user or ""),
        **fields,
    )


def is_flex(service_tier: str | None) -> bool:
    """Whether a request asks for flex. A misspelling is refused, or it would be charged the full price."""
    tier = (service_tier or "").strip().lower()
    if tier != "flex" and tier not in _FULL_PRICE_TIERS:
        raise DraftlineError('`service_tier` can be "default", or "flex" for a discount.', param="service_tier")
    return tier == "flex"


@cache
def _reader_of_refused(shape: type) -> Callable[[BaseBody], tuple[Any, ...]]:
    return attrgetter(*refused_by(shape))


def _refuse(given: BaseBody, *, is_plain: bool) -> None:
    shape: type = type(given)
    values = _reader_of_refused(shape)(given)
    if values.count(None) == len(values):  # as in nearly every request
        return
    harmless = _HARMLESS | {"add_special_tokens": [is_plain]}  # as each kind of prompt has it anyway
    for name, value in zip(refused_by(shape), values, strict=True):
        if value is not None and value not in harmless[name]:
            raise unsupported(name, f"`{name}` is not supported. {_remedy(name, shape)}")


def _remedy(name: str, shape: type) -> str:
    if name in ("previous_response_id", "conversation", "thread"):
        return "Send the whole conversation, or go on from a stored one with `previous_response_id` on /v1/responses."
    taken = (other for names in _SYNONYMS if name in names for other in names if other not in refused_by(shape))
    return f"This route takes `{other}`." if (other := next(taken, None)) else "Leave it out."


def lowest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def top_logprobs(logprobs: bool | int | None) -> int | None:
    """How many alternatives to give, or None for no logprobs.

    A chat's `logprobs` is a switch, and a plain completion's is a number. Each route takes both.
    """
    return (0 if logprobs else None) if isinstance(logprobs, bool) else logprobs


def stops(given: str | Sequence[str] | None) -> list[str]:
    return [stop for stop in ([given] if isinstance(given, str) else given or []) if stop]


def json_schema_format(name: str | None, schema: Json | None, strict: bool | None, param: str) -> Any:
    if schema is None:
        raise DraftlineError(f"A JSON schema format needs `{param}`.", param=param)
    described = {"name": name or SCHEMA_NAME, "schema": checked_schema(schema, param)}
    return {"type": "json_schema", "json_schema": described | ({} if strict is None else {"strict": strict})}


def checked_schema(schema: object, param: str) -> msgspec.Raw:
    if (encoded := json_codec.encode(schema)).count(b'"$ref"') > MAX_REFERENCES:
        raise DraftlineError(f"A schema can hold at most {MAX_REFERENCES} of `$ref`. Simplify it.", param=param)
    return msgspec.Raw(encoded)


def _thinking(given: BaseBody) -> tuple[bool | None, str]:
    """Whether to think, and how hard. A switch that is set outright outranks what an effort implies."""
    variables, reasoning = given.chat_template_kwargs or _TemplateVariables(), given.reasoning or Reasoning()
    effort = given.reasoning_effort or reasoning.effort or variables.reasoning_effort
    thinking = given.thinking
    switches = (
        given.enable_thinking,
        variables.enable_thinking,
        variables.thinking,
        (thinking.type != "disabled" if thinking.type else None) if isinstance(thinking, Thinking) else thinking,
        reasoning.enabled,
        effort != "none" if effort else None,
        True if reasoning.max_tokens else None,
    )
    is_on = next((switch for switch in switches if switch is not None), None)
    return is_on, effort if effort and effort != "none" else ""


def _thinking_budget(given: BaseBody) -> int | None:
    """The lowest of the budgets that the body gives."""
    budget = given.thinking_token_budget
    if budget is None and given.reasoning is None and given.thinking is None:
        return None
    budgets = (
        budget,
        given.reasoning.max_tokens if given.reasoning else None,
        given.thinking.budget_tokens if isinstance(given.thinking, Thinking) else None,
    )
    return lowest(*(min(each, _MAX_TOKENS) for each in budgets if each is not None and each >= 0))
