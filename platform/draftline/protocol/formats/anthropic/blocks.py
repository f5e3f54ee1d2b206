"""Reads Anthropic's turns, which are lists of blocks, into messages."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.protocol.formats import conversation
from draftline.protocol.types import Content, Json, Message, Part, Text, text_of

Blocks = str | list[Json]

_BILLING_HEADER = "x-anthropic-billing-header"  # Claude Code's. It is no instruction, and would spoil the cache.


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: Blocks | None = None


class _Typed(Struct):
    type: str


class _TextBlock(Struct):
    text: str


class _Thinking(Struct):
    thinking: str | None = None
    signature: str | None = None


class _ToolUse(Struct):
    id: str
    name: str
    input: Any = None


class _ToolResult(Struct):
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None


class _ToolReference(Struct):
    tool_name: str


class _Source(Struct):
    type: str
    data: str | None = None
    content: Blocks | None = None


class _Document(Struct):
    source: _Source
    title: str | None = None
    context: str | None = None


class _SearchResult(Struct):
    source: str
    content: Blocks
    title: str | None = None


def system_message(system: Blocks, param: str, *, refuses: bool = False) -> Message:
    texts = (_text(*each, refuses) for each in _blocks(system, param))
    lines = [text.partition("\n")[2] if text.startswith(_BILLING_HEADER) else text for text in texts]
    return Message("system", conversation.without_blanks(map(Text, lines)))


def messages_of(turns: Sequence[Turn], *, has_tools: bool) -> list[Message]:
    messages: list[Message] = []
    refusable = conversation.refusable_index(len(turns), has_tools)
    for role, run in groupby(enumerate(turns), lambda each: each[1].role):
        contents = [(turn.content, f"messages[{index}].content", index) for index, turn in run]
        if role == "assistant":
            # Anthropic takes an assistant's turns that follow each other as one, and clients split answers so.
            messages.append(_assistant_message(contents))
            continue
        for content, param, index in contents:
            refuses = index == refusable
            if content is None and refuses:
                raise DraftlineError(f"A {role} message needs `{param}`.", param=param)
            content = content or ""
            messages += _user_messages(content, param, refuses) if role == "user" else [system_message(content, param)]
    return messages


def _user_messages(content: Blocks, param: str, refuses: bool) -> list[Message]:
    """A user's turn as messages. Tool results come first, as a chat template wants them straight after their calls."""
    results, parts = [], []
    for kind, block, place in _blocks(content, param):
        if kind == "tool_result":
            result = json_codec.convert(block, _ToolResult, place)
            output = _result_parts(result.content, f"{place}.content")
            output = conversation.prefixed("Error: ", output) if result.is_error else output
            results.append(conversation.tool_result(output, result.tool_use_id, None))
        else:
            parts.append(_part(kind, block, place, refuses))
    said = conversation.without_blanks(parts)
    return [*results, Message("user", said)] if said or not results else results


def _assistant_message(contents: Sequence[tuple[Blocks | None, str, int]]) -> Message:
    texts, reasoning, calls = [], [], []
    for kind, block, place in (each for content, param, _ in contents for each in _blocks(content or [], param)):
        if kind == "thinking":
            thought = json_codec.convert(block, _Thinking, place)
            reasoning.append(thought.thinking or conversation.decode_reasoning(thought.signature))
        elif kind == "tool_use":
            use = json_codec.convert(block, _ToolUse, place)
            calls.append(conversation.tool_call(use.id, use.name, use.input or {}))
        elif kind != "redacted_thinking":  # another model's reasoning, which is no part of what was said
            texts.append(_text(kind, block, place))
    return Message("assistant", (Text(_joined(texts)),), _joined(reasoning), tuple(calls))


def _blocks(content: Blocks, param: str) -> Iterator[tuple[str, Json, str]]:
    """Each block's type, the block, and its place in the request."""
    for index, block in enumerate([{"type": "text", "text": content}] if isinstance(content, str) else content):
        place = f"{param}[{index}]"
        yield json_codec.convert(block, _Typed, place).type, block, place


def _part(kind: str, block: Json, param: str, refuses: bool = False) -> Part:
    """A block of a user's message or of a tool's result."""
    if kind == "image":
        return conversation.image_link(conversation.GivenPart(kind, source=block.get("source")), param, refuses=refuses)
    return Text(_text(kind, block, param, refuses))


def _text(kind: str, block: Json, param: str, refuses: bool = False) -> str:
    if kind == "text":
        return json_codec.convert(block, _TextBlock, param).text
    if kind == "tool_reference":
        return f"The tool {json_codec.convert(block, _ToolReference, param).tool_name} can be called."
    if kind == "search_result":
        found = json_codec.convert(block, _SearchResult, param)
        return _joined([found.title, found.source, _all_text(found.content, f"{param}.content")])
    if kind == "document":
        document = json_codec.convert(block, _Document, param)
        if document.source.type in ("text", "content"):
            text = document.source.data or _all_text(document.source.content or "", f"{param}.source.content", refuses)
            return _joined([document.title, document.context, text])
    if isinstance(said := block.get("content") or block.get("text"), str):  # such as a compaction's summary
        return said
    if kind.endswith("_tool_result") and isinstance(said, list):  # of a tool that Anthropic's servers ran
        return text_of(_result_parts(said, f"{param}.content"))
    return conversation.left_out(kind, param, refuses=refuses)


def _result_parts(content: Any, param: str) -> Content:
    return conversation.result_parts(content, param, lambda block, place: _part(block["type"], block, place))


def _all_text(content: Blocks, param: str, refuses: bool = False) -> str:
    return _joined([_text(*each, refuses) for each in _blocks(content, param)])


def _joined(texts: Sequence[str | None]) -> str:
    return "\n".join(filter(None, texts))
