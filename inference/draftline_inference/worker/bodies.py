"""Request bodies, parsed into typed values and then into the engine's request."""

import re
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec

from draftline_inference.engine.request import Request, Sampling
from draftline_inference.errors import InferenceError
from draftline_inference.model import Model
from draftline_inference.tokenizer import Message
from draftline_inference.worker.errors import invalid, too_long, unsupported

MAX_STOP_STRINGS = 64
_PIECE_CHARACTERS = 32_768

# Fields that would change the answer and that we cannot honour, each with the values that change nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "structured_outputs": (),
    "logprobs": (),
    "top_logprobs": (0,),
    "prompt_logprobs": (),
    "logit_bias": ({},),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "min_p": (0,),
    "min_tokens": (0,),
    "ignore_eos": (),
    "stop_token_ids": ([],),
    "include_stop_str_in_output": (),
    "bad_words": ([],),
    "allowed_token_ids": (),
    "use_beam_search": (),
    "continue_final_message": (),
    "truncate_prompt_tokens": (),
    "chat_template": (),
    "echo": (),
    "suffix": ("",),
    "modalities": (["text"],),
    "audio": (),
}

Count = Annotated[int, msgspec.Meta(ge=1)]


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[Any] | None = None


class StreamOptions(msgspec.Struct, frozen=True):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _SpeculationOptions(msgspec.Struct):
    mode: str


class Body(msgspec.Struct):
    """The fields of all three POST routes. Any other field is ignored."""

    model: str | None = None
    messages: list[_Message] | None = None
    prompt: str | list[Any] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, msgspec.Meta(ge=-1)] | None = None
    seed: int | None = None
    stop: str | Annotated[list[str], msgspec.Meta(max_length=MAX_STOP_STRINGS)] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    speculation: _SpeculationOptions | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


def parse_body(content: bytes) -> Body:
    try:
        fields = msgspec.json.decode(content, type=dict[str, Any])
        body = msgspec.convert(fields, Body)
    except msgspec.ValidationError as error:
        place = re.search(r"at `\$\.(\w+)", str(error))
        raise invalid(f"The request is not valid: {error}.", place[1] if place else None) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise invalid("The request body is not valid JSON.") from None
    for name, harmless in _UNSUPPORTED.items():
        if (value := fields.get(name)) is not None and value is not False and value not in harmless:
            raise unsupported(f"`{name}`", name)
    if body.speculation and body.speculation.mode not in ("exact", "off"):
        raise unsupported("a speculation mode other than exact or off", "speculation")
    return body


def prompt_tokens(body: Body, model: Model, chat: bool) -> list[int]:
    if chat:
        return _encode(_chat_text(body, model), model, chat)
    match body.prompt:
        case str(text) | [str(text)]:
            return _encode(text, model, chat)
        case [str() | list(), *_]:
            raise unsupported("a list of prompts", "prompt")
        case list(tokens) if all(type(each) is int and 0 <= each < model.target.config.vocab_size for each in tokens):
            return tokens
    raise invalid("`prompt` must be a string, or a list of this model's token ids.", "prompt")


def engine_request(body: Body, model: Model, chat: bool) -> Request:
    prompt, param = prompt_tokens(body, model, chat), "messages" if chat else "prompt"
    if not prompt:
        raise invalid("The prompt is empty. Send at least one token.", param)
    if len(prompt) >= model.context_length:
        raise too_long(model.context_length, f"{len(prompt)} input tokens", param)
    return Request(
        prompt=prompt,
        sampling=Sampling(
            temperature=1.0 if body.temperature is None else body.temperature,
            top_p=1.0 if body.top_p is None else body.top_p,
            top_k=max(body.top_k or 0, 0),
            seed=body.seed,
        ),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stop=(body.stop,) if isinstance(body.stop, str) else tuple(body.stop or ()),
        speculate=body.speculation is None or body.speculation.mode != "off",
    )


def _encode(text: str, model: Model, chat: bool) -> list[int]:
    # Tokenizing takes hundreds of bytes a token, so long text is first sized up in pieces. Cutting it adds a few
    # tokens at each seam, hence the wide margin.
    if len(text) > _PIECE_CHARACTERS:
        pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
        counts = accumulate(len(model.tokenizer.encode(piece)) for piece in pieces)
        if any(count > 2 * model.context_length for count in counts):
            raise too_long(model.context_length, "over twice as many", "messages" if chat else "prompt")
    return model.tokenizer.encode(text, add_special_tokens=not chat)


def _chat_text(body: Body, model: Model) -> str:
    if not body.messages:
        raise invalid("`messages` must hold at least one message.", "messages")
    try:
        return model.tokenizer.render_chat([_plain(message) for message in body.messages])
    except InferenceError as error:
        raise invalid(str(error), "messages") from None


def _plain(message: _Message) -> Message:
    if message.tool_calls:
        raise unsupported("`tool_calls` in a message", "messages")
    content = message.content or ""
    if isinstance(content, list):
        if any(part.type != "text" for part in content):
            raise unsupported("content other than text", "messages")
        content = "\n".join(part.text for part in content)
    return Message(role="system" if message.role == "developer" else message.role, content=content)
