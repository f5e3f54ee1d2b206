"""Turns a body's messages or prompts into the target's tokens, for both `/tokenize` and generation."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from draftline_inference.core.errors import InferenceError
from draftline_inference.text.chat_template import ChatTemplate, Message
from draftline_inference.text.markup import CLOSE_THOUGHT, OPEN_THOUGHT, Thinking
from draftline_inference.text.stream import Detokenizer
from draftline_inference.text.text_model import TextModel
from draftline_inference.text.tokenizer import Tokenizer
from draftline_inference.vllm_plugin.draftline_vllm.control_tokens import unescape
from draftline_inference.worker.bodies import ChatMessage, CompletionBody, ToolCall, decode_object
from draftline_inference.worker.errors import invalid, too_long, unsupported
from draftline_inference.worker.tool_calls import knows_hermes, with_tools_as_text

MAX_CHOICES = 1024  # prompts times `n`
_PIECE_CHARACTERS = 32_768


@dataclass(frozen=True, slots=True)
class TokenizedPrompt:
    tokens: Sequence[int]
    thinking: Thinking
    echo: str = ""  # what each of its answers starts with
    echo_ends: Sequence[int] = ()  # in a plain completion, where each token ends in that

    def echoed_tokens(self) -> Iterator[str]:
        return (self.echo[start:end] for start, end in pairwise([0, *self.echo_ends]))


def tokenize_prompts(body: CompletionBody, model: TextModel, chat: bool) -> list[TokenizedPrompt]:
    if chat:
        return [_chat_prompt(body, model)]
    match body.prompt:
        case [str() | list(), *_] as several:
            if len(several) * (body.n or 1) > MAX_CHOICES:
                raise invalid(f"A request may have {MAX_CHOICES} choices: prompts times `n`. Split it.", "prompt")
            return [_plain_prompt(each, body, model) for each in several]
    return [_plain_prompt(body.prompt, body, model)]


def tokenize_prediction(body: CompletionBody, model: TextModel) -> Sequence[int]:
    """As much of the prediction as an answer could use."""
    content = body.prediction.content if body.prediction else ""
    if isinstance(content, list):
        if any(part.type != "text" for part in content):
            raise unsupported("a prediction other than text", "prediction")
        content = "".join(part.text for part in content)
    tokens = array("i")
    for start in range(0, len(content), _PIECE_CHARACTERS):
        if len(tokens) < model.context_length:
            tokens.extend(model.tokenizer.encode(content[start : start + _PIECE_CHARACTERS], False))
    # A tokenizer may have tokens that its model lacks.
    return array("i", (token for token in tokens[: model.context_length] if token < model.vocab_size))


def _plain_prompt(prompt: object, body: CompletionBody, model: TextModel) -> TokenizedPrompt:
    tokenizer, adds = model.tokenizer, body.add_special_tokens is not False
    match prompt:
        case str(text):
            _check_length(text, model, "prompt")
            tokens = tokenizer.encode(text, adds)
            pieces = tokenizer.pieces_of(text, adds) if body.echo else [text]
        case list(tokens) if all(type(each) is int and 0 <= each < model.vocab_size for each in tokens):
            pieces = _pieces(tokens[: model.context_length], tokenizer)  # a longer one is about to be refused
        case _:
            raise invalid("`prompt` must be a string, a list of this model's token ids, or a list of either.", "prompt")
    text = "".join(pieces)
    thinking: Thinking = "inside" if text.rfind(OPEN_THOUGHT) > text.rfind(CLOSE_THOUGHT) else "may"
    # A request may have a thousand prompts, and arrays take a tenth of the memory of lists.
    echo = (text, array("i", accumulate(map(len, pieces)))) if body.echo else ("", array("i"))
    return TokenizedPrompt(array("i", tokens), thinking if tokenizer.can_think else "no", *echo)


def _pieces(tokens: list[int], tokenizer: Tokenizer) -> list[str]:
    pieces = list(map(Detokenizer(tokenizer.token_bytes).push, tokens))
    if pieces and pieces[0] == " " + tokenizer.decode(tokens[:1]):  # the space that the tokenizer puts before a text
        pieces[0] = pieces[0][1:]
    return pieces


def _chat_prompt(body: CompletionBody, model: TextModel) -> TokenizedPrompt:
    if not body.messages:
        raise invalid("`messages` must hold at least one message.", "messages")
    if body.continue_final_message and body.add_generation_prompt:
        message = "`continue_final_message` and `add_generation_prompt` cannot both be true. Leave one out."
        raise invalid(message, "continue_final_message")
    messages = [_message(message) for message in body.messages]
    tokenizer = model.tokenizer
    try:
        text = _render(body, messages, tokenizer)
    except InferenceError as error:
        raise invalid(unescape(str(error)), "messages") from None
    except RecursionError:
        raise invalid("A tool or a call's arguments are nested too deeply. Flatten them.", "messages") from None
    _check_length(unescape(text), model, "messages")
    tokens = tokenizer.control_tokens.encode(text, bool(body.add_special_tokens))
    echoed = body.echo and messages[-1]["role"] == "assistant"
    thinks = tokenizer.can_think and not body.continue_final_message
    return TokenizedPrompt(tokens, _thinking_after(text) if thinks else "no", messages[-1]["content"] if echoed else "")


def _thinking_after(rendered: str) -> Thinking:
    """Whether the model starts inside its reasoning.

    A template opens a thought, closes an empty one to turn it off, or does neither.
    """
    ending = rendered.rstrip()
    return "inside" if ending.endswith(OPEN_THOUGHT) else "no" if ending.endswith(CLOSE_THOUGHT) else "may"


def _render(body: CompletionBody, messages: list[Message], tokenizer: Tokenizer) -> str:
    template = tokenizer.require_template()
    functions = msgspec.to_builtins([tool.function for tool in body.tools or ()], builtin_types=[Decimal])
    tools = [{"type": "function", "function": function} for function in functions]
    messages, tools, variables = tokenizer.control_tokens.escape([messages, tools, _variables(body, template)])
    if knows_hermes(template):
        variables["tools"] = tools or None
    else:
        messages = with_tools_as_text(messages, tools)
    if body.continue_final_message:
        return template.render_unfinished(messages, **variables)
    return template.render(messages, body.add_generation_prompt is not False, **variables)


def _variables(body: CompletionBody, template: ChatTemplate) -> dict[str, Any]:
    """The template variables that a request sets. Only the thinking switch and the effort are allowed."""
    variables: dict[str, Any] = {}
    switch = template.thinking_switch
    if others := template.variables.intersection(body.chat_template_kwargs or ()) - {switch, "reasoning_effort"}:
        raise unsupported(f"`chat_template_kwargs.{min(others)}`", "chat_template_kwargs")
    if body.reasoning_effort:
        variables["reasoning_effort"] = body.reasoning_effort
        if switch:
            variables[switch] = body.reasoning_effort != "none"
    if switch and body.enable_thinking is not None:
        variables[switch] = body.enable_thinking
    for name, kind in ((switch, bool), ("reasoning_effort", str)):
        if name and (value := (body.chat_template_kwargs or {}).get(name)) is not None:
            if not isinstance(value, kind):
                raise invalid(f"`chat_template_kwargs.{name}` must be a {kind.__name__}.", "chat_template_kwargs")
            variables[name] = value
    return variables


def _message(sent: ChatMessage) -> Message:
    content = sent.content or ""
    if isinstance(content, list):
        if any(part.type != "text" for part in content):
            raise unsupported("content other than text", "messages")
        content = "\n".join(part.text for part in content)
    message = Message(role="system" if sent.role == "developer" else sent.role, content=content)
    if sent.name:
        message["name"] = sent.name
    if sent.role == "tool" and sent.tool_call_id:
        message["tool_call_id"] = sent.tool_call_id
    if sent.role == "assistant":
        if reasoning := sent.reasoning or sent.reasoning_content:
            message["reasoning"] = message["reasoning_content"] = reasoning  # templates differ in which they read
        if sent.tool_calls:
            message["tool_calls"] = [_call(call) for call in sent.tool_calls]
    return message


def _call(call: ToolCall) -> dict[str, Any]:
    # Templates want an object. To refuse broken arguments would fail every later turn of the conversation too.
    arguments = call.function.arguments
    if isinstance(arguments, str):
        with suppress(msgspec.DecodeError, RecursionError):
            arguments = decode_object(arguments)
    if not isinstance(arguments, dict):
        written = str(call.function.arguments or "")
        arguments = {"INVALID_JSON": written} if written.strip() else {}
    function = {"name": call.function.name, "arguments": arguments}
    return {"id": call.id or "", "type": "function", "function": function}


def _check_length(text: str, model: TextModel, param: str) -> None:
    # Tokenizing takes hundreds of bytes a token, so long text is first sized up in pieces. Cutting it adds a few
    # tokens at each seam, hence the wide margin.
    if len(text) > _PIECE_CHARACTERS:
        pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
        counts = accumulate(len(model.tokenizer.encode(piece)) for piece in pieces)
        if any(count > 2 * model.context_length for count in counts):
            raise too_long(model.context_length, "over twice as many", param)
