"""Reads a Responses request's input items into messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats import conversation
from draftline.protocol.formats.conversation import GivenPart, result_parts
from draftline.protocol.formats.responses.tools import Tools, custom_arguments
from draftline.protocol.types import Json, Message, Text, ToolCall, text_of

ADDING_TOOLS = ("additional_tools", "tool_search_output")


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[str | GivenPart] | None = None


class _Reasoning(Struct):
    content: Any = None
    summary: Any = None
    encrypted_content: str | None = None


class _Call(Struct):
    name: str
    call_id: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: str | None = None


class _Output(Struct):
    call_id: str | None = None
    name: str | None = None
    output: Any = None


@dataclass
class _Turn:
    """The items of one answer. A chat template takes them as one message."""

    reasoning: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)


def messages_of(items: Sequence[tuple[Json, str]], tools: Tools, *, has_tools: bool) -> list[Message]:
    """`items` has each item with its place in the request."""
    said: list[Message | _Turn] = []
    refusable = conversation.refusable_index(len(items), has_tools)

    def turn() -> _Turn:
        last = said[-1] if said else None
        if not isinstance(last, _Turn):
            said.append(last := _Turn())
        return last

    for index, (item, param) in enumerate(items):
        kind, refuses = json_codec.convert(item.get("type") or "message", str, f"{param}.type"), index == refusable
        if kind == "message" and item.get("role") == "tool":  # as a chat has it
            said.append(conversation.tool_result(result_parts(item.get("content"), f"{param}.content"), None, None))
        elif kind == "message":
            message = json_codec.convert(item, _Message, param)
            content = conversation.parts_of(
                message.content, f"{param}.content", refuses=refuses and message.role == "user"
            )
            if message.role == "assistant":
                turn().texts.append(text_of(content))
            elif message.content is None and refuses:
                raise DraftlineError(f"`{param}` needs `content`.", param=f"{param}.content")
            else:
                said.append(Message("user" if message.role == "user" else "system", content))
        elif kind == "reasoning":
            if reasoning := _reasoning(json_codec.convert(item, _Reasoning, param), param):
                turn().reasoning.append(reasoning)
        elif kind in ("function_call", "custom_tool_call"):
            call = json_codec.convert(item, _Call, param)
            arguments = call.arguments if kind == "function_call" else custom_arguments(call.input or "")
            name = tools.name_for_model(call.name, call.namespace)
            turn().calls.append(conversation.tool_call(call.call_id or f"call_{index}", name, arguments))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            output = json_codec.convert(item, _Output, param)
            content = result_parts(output.output, f"{param}.output")
            said.append(conversation.tool_result(content, output.call_id, output.name))
        elif kind == "compaction_trigger" and index == len(items) - 1:
            raise unsupported(param, "Conversations are not compacted here. Ask the model for a summary.")
        elif kind.endswith("_call"):  # of a hosted tool
            turn().texts.append(_other(kind, item, param, refuses=False))
        elif kind not in ADDING_TOOLS:
            said.append(Message("user", (Text(_other(kind, item, param, refuses=refuses)),)))
    return [each if isinstance(each, Message) else _message(each) for each in said]


def _other(kind: str, item: Json, param: str, *, refuses: bool) -> str:
    """The text for an item of any other type, such as one agent's message to another."""
    if not (text := text_of(result_parts(item.get("content") or item.get("output") or item.get("text"), param))):
        return conversation.left_out(kind, param, refuses=refuses)
    author = item.get("author")
    return f"[{kind[:50]}{f' from {author}' if isinstance(author, str) else ''}]\n{text}"


def _reasoning(item: _Reasoning, param: str) -> str:
    return (
        text_of(result_parts(item.content, f"{param}.content"))
        or conversation.decode_reasoning(item.encrypted_content)
        or text_of(result_parts(item.summary, f"{param}.summary"))
    )


def _message(turn: _Turn) -> Message:
    text = Text("\n".join(filter(None, turn.texts)))
    return Message("assistant", (text,), "\n".join(turn.reasoning), tuple(turn.calls))
