"""Request bodies, parsed into typed values."""

from typing import Annotated, Any, Literal

import msgspec

from draftline_inference.core import exact_json
from draftline_inference.worker.errors import invalid, not_valid, unsupported

MAX_STOP_STRINGS = 64
MAX_N = 128
MAX_TOOLS = 512
MAX_TOP_LOGPROBS = 20

# Fields that would change the answer and that we cannot honour, each with the values that change nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema"), ()),
    **dict.fromkeys(("reasoning", "thinking", "prompt_embeds", "web_search_options"), ()),
    **dict.fromkeys(("length_penalty", "typical_p", "repeat_penalty"), (1,)),
    **dict.fromkeys(("top_a", "mirostat"), (0,)),
    **dict.fromkeys(("documents", "logits_processors"), ([],)),
    "verbosity": ("medium",),
    "best_of": (1,),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "structured_outputs": (),
    "prompt_logprobs": (),
    "min_tokens": (0,),
    "ignore_eos": (),
    "stop_token_ids": ([],),
    "include_stop_str_in_output": (),
    "bad_words": ([],),
    "allowed_token_ids": (),
    "use_beam_search": (),
    "truncate_prompt_tokens": (),
    "chat_template": (),
    "suffix": ("",),
    "modalities": (["text"],),
    "audio": (),
}
_ONLY_TRUE = ("skip_special_tokens", "include_reasoning")

Count = Annotated[int, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Penalty = Annotated[float, msgspec.Meta(ge=-2, le=2)]
TopLogprobs = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOP_LOGPROBS)]
Schema = dict[str, Any]

decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=exact_json.read_number).decode


class Part(msgspec.Struct):
    type: str
    text: str = ""


class _Called(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class ToolCall(msgspec.Struct):
    function: _Called
    id: str | None = None


class ChatMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class Function(msgspec.Struct, omit_defaults=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class Tool(msgspec.Struct):
    function: Function
    type: Literal["function"] = "function"


class _JsonSchema(msgspec.Struct):
    schema: Schema | None = None


class ResponseFormat(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None
    schema: Schema | None = None  # beside `json_object`, as llama.cpp takes it


class StreamOptions(msgspec.Struct, frozen=True):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _SpeculationOptions(msgspec.Struct):
    mode: Literal["exact", "off", "relaxed"]
    top_k: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None
    marks: bool = False


class Prediction(msgspec.Struct):
    type: Literal["content"]
    content: str | list[Part]


class CompletionBody(msgspec.Struct):
    """The fields of all three POST routes. Any other field is ignored."""

    model: str | None = None
    messages: list[ChatMessage] | None = None
    prompt: str | list[Any] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    top_k: Annotated[int, msgspec.Meta(ge=-1)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, msgspec.Meta(gt=0)] | None = None
    logit_bias: dict[str, Annotated[float, msgspec.Meta(ge=-100, le=100)]] | None = None
    seed: int | None = None
    n: Annotated[int, msgspec.Meta(ge=1, le=MAX_N)] | None = None
    stop: str | Annotated[list[str], msgspec.Meta(max_length=MAX_STOP_STRINGS)] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    logprobs: bool | TopLogprobs | None = None  # a switch in a chat, a count in a completion
    top_logprobs: TopLogprobs | None = None
    echo: bool | None = None
    response_format: ResponseFormat | None = None
    tools: Annotated[list[Tool], msgspec.Meta(max_length=MAX_TOOLS)] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    parallel_tool_calls: bool | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    thinking_token_budget: Annotated[int, msgspec.Meta(ge=-1)] | None = None  # -1 is no limit
    add_special_tokens: bool | None = None
    speculation: _SpeculationOptions | None = None
    prediction: Prediction | None = None
    cache_salt: str | None = None
    priority: int | None = None  # as in vLLM, a higher number comes later
    stream: bool | None = None
    stream_options: StreamOptions | None = None


def parse_body(content: bytes | bytearray) -> CompletionBody:
    try:
        fields = decode_object(content)
        body = msgspec.convert(fields, CompletionBody)
    except msgspec.ValidationError as error:
        raise not_valid(error) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise invalid("The request body is not valid JSON.") from None
    for name, harmless in _UNSUPPORTED.items():
        if (value := fields.get(name)) is not None and value is not False and value not in harmless:
            raise unsupported(f"`{name}`", name)
    for name in _ONLY_TRUE:
        if fields.get(name) is False:
            raise unsupported(f"`{name}: false`", name)
    if body.speculation and (body.speculation.mode == "relaxed") != bool(body.speculation.top_k):
        raise invalid('`speculation` needs `top_k` with the mode "relaxed", and takes it with no other.', "speculation")
    return body
