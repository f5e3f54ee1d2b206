"""Messages and tools, as every format hands them to a chat template."""

import base64
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats.fields import check_schema
from draftline.protocol.types import Message, Tool, Toolbox, ToolCall

MAX_TOOLS = 512
# Prefixes of the types of tools that the client runs. Only their makers' models know most of their schemas.
_CLIENT_TOOLS = ("apply_patch", "bash", "computer", "function", "local_shell", "memory", "shell", "text_editor")
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
# Some clients send reasoning back only in a field that they cannot read. Ours is the same text, encoded.
_CARRIED = "draftline-base64:"


class Part(Struct):
    type: str
    text: Any = None
    refusal: str | None = None


def may_refuse(index: int, count: int, tools: object) -> bool:
    """Whether a user's attachment that cannot be used is refused, or left out.

    What is in a conversation's history, or in an agent's, comes again with every turn, so a refusal would end the
    session. Only the last message of a request that has no tools is its sender's to change.
    """
    return index == count - 1 and not tools


def text_of(content: str | Sequence[str | Part] | None, param: str, *, refuses: bool = False) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(_part_text(part, f"{param}[{index}]", refuses) for index, part in enumerate(content))


def result_text(content: Any, param: str, read_part: Callable[[Any, str], str] | None = None) -> str:
    """Whatever a tool gave. A list's members that have a `type` are parts, and any other value is given as JSON."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "" if content is None else json_codec.encode(content).decode()
    texts = []
    for index, member in enumerate(content):
        if isinstance(member, dict) and isinstance(member.get("type"), str):
            with suppress(DraftlineError):  # it only looks like a part
                member = (read_part or _read_part)(member, f"{param}[{index}]")
        texts.append(member if isinstance(member, str) else json_codec.encode(member).decode())
    return "\n".join(filter(None, texts))


def _read_part(part: Any, param: str) -> str:
    return _part_text(json_codec.convert(part, Part, param), param, refuses=False)


def left_out(kind: str, param: str, *, refuses: bool) -> str:
    """The line that stands for something which the model cannot read."""
    if refuses:
        raise unsupported(param, f"`{param}` is of the type {kind[:50]!r}, but the model reads only text. Remove it.")
    return f"[Something of the type {kind[:50]} was left out here: this model reads only text.]"


def tool_call(call_id: str, name: str, arguments: Any) -> ToolCall:
    written = arguments if isinstance(arguments, str | None) else json_codec.encode(arguments).decode()
    return ToolCall(call_id, name, written or "")


def tool_result(text: str, call_id: str | None, name: str | None) -> Message:
    """A tool's result. One that answers no call becomes a user's message, as a chat template could not place it."""
    if call_id:
        return Message("tool", text, call_id=call_id, name=name or "")
    return Message("user", f"[From the tool {name}]\n{text}" if name else f"[From a tool]\n{text}")


def carried(reasoning: str) -> str:
    return _CARRIED + base64.b64encode(reasoning.encode()).decode()


def reasoning_in(carrier: str | None) -> str:
    if carrier and carrier.startswith(_CARRIED):
        with suppress(ValueError):
            return base64.b64decode(carrier.removeprefix(_CARRIED)).decode()
    return ""


def in_template_order(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse a system message that is not first, and a result that does not follow its call.

    Leading system messages are merged. A later one becomes user text where it stands, so the prefix stays cacheable.
    """
    leading = [message.content for message in takewhile(lambda message: message.role == "system", messages)]
    rest = [replace(each, role="user") if each.role == "system" else each for each in messages[len(leading) :]]
    ordered = [Message("system", "\n\n".join(filter(None, leading)))] if leading else []
    for _, turn in groupby(rest, lambda message: message.role == "assistant"):
        run = list(turn)
        ordered += sorted(run, key=lambda each: each.role != "tool") if ordered and ordered[-1].calls else run
    return ordered


def toolbox(
    tools: Sequence[Tool],
    choice: Literal["auto", "none", "required"] = "auto",
    *,
    forced: str = "",
    allowed: Collection[str] | None = None,
    parallel: bool | None = None,
) -> Toolbox:
    """`tools` are those that we can offer the model: hosted ones are gone already, so one that is forced is missing."""
    for tool in tools:
        check_schema(tool.parameters, "tools")
    if allowed is not None:
        tools = [tool for tool in tools if tool.name in allowed]
    if forced and all(tool.name != forced for tool in tools):
        raise DraftlineError(f"`tool_choice` names {forced[:100]!r}, which is not in `tools`.", param="tool_choice")
    if choice == "required" and not tools:
        message = "`tool_choice` requires a call, but there is no function to call. Hosted tools are not run here."
        raise unsupported("tool_choice", message)
    return Toolbox(tools, "required" if forced else choice, forced, parallel)


def tool_schema(own: dict[str, Any] | None, other: dict[str, Any] | None) -> dict[str, Any] | None:
    """A tool's schema: the route's own field if it is there, and else the one that another format has for it."""
    return other if own is None else own


def check_tool_count(count: int) -> None:
    if count > MAX_TOOLS:
        raise DraftlineError(f"There are over {MAX_TOOLS} tools. Send fewer.", param="tools")


def refuse_client_tool(kind: str, param: str) -> None:
    """Of the tools that cannot be offered to the model, those that the client would run are refused, not dropped."""
    if kind.lower().startswith(_CLIENT_TOOLS):
        message = f"`{param}` is of the type {kind[:50]!r}, which is not known here. Offer it with a name and a schema."
        raise unsupported(param, message)


def hosted_tool_forced(kind: str) -> DraftlineError:
    message = f"`tool_choice` forces the hosted tool {kind[:100]!r}, which is not run here. Offer it as a function."
    return unsupported("tool_choice", message)


def _part_text(part: str | Part, param: str, refuses: bool) -> str:
    if isinstance(part, str):
        return part
    if part.type == "refusal":
        return part.refusal or ""
    if isinstance(part.text, str):
        return part.text
    if part.type in _TEXT_PARTS:
        if part.text is None and not refuses:
            return ""
        raise DraftlineError("A text part needs `text`, as a string.", param=f"{param}.text")
    return left_out(part.type, param, refuses=refuses)
