"""The rules that all formats share for reading messages, their parts and tools."""

import base64
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats.fields import checked_schema
from draftline.protocol.types import Content, ImageLink, Json, Message, Part, Text, Tool, Toolbox, ToolCall, text_of

MAX_TOOLS = 512
# Prefixes of the types of tools that the client runs. Only their makers' models know most of their schemas.
_CLIENT_TOOLS = ("apply_patch", "bash", "computer", "function", "local_shell", "memory", "shell", "text_editor")
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
_IMAGE_PARTS = ("image_url", "input_image", "image")
# Some clients send reasoning back only in a field that they cannot read. Ours is the same text, encoded.
_ENCODED = "draftline-base64:"


class GivenPart(Struct):
    type: str
    text: Any = None
    refusal: str | None = None
    image_url: Any = None
    detail: Any = None
    source: Any = None  # where Anthropic's format has an image


def refusable_index(count: int, tools: object) -> int | None:
    """The index of the one message in which an unusable attachment is refused. In any other it is left out.

    What is in a conversation's history, or in an agent's, comes again with every turn, so a refusal would end the
    session. Only the last message of a request that has no tools is its sender's to change.
    """
    return None if tools else count - 1


def parts_of(given: str | Sequence[str | GivenPart] | None, param: str, *, refuses: bool = False) -> Content:
    """A message's content, as OpenAI's formats give it."""
    if given is None or isinstance(given, str):
        return (Text(given or ""),)
    return tuple([_part(part, f"{param}[{index}]", refuses) for index, part in enumerate(given)])


def result_parts(given: Any, param: str, read_part: Callable[[Any, str], Part] | None = None) -> Content:
    """A tool's result. A list's members that have a `type` are parts, and any other value is given as JSON."""
    if not isinstance(given, list):
        return (_as_text("" if given is None else given),)
    parts = []
    for index, member in enumerate(given):
        part = None
        if isinstance(member, dict) and isinstance(member.get("type"), str):
            with suppress(DraftlineError):  # it only looks like a part
                part = (read_part or _result_part)(member, f"{param}[{index}]")
        parts.append(part or _as_text(member))
    return without_blanks(parts)


def without_blanks(parts: Iterable[Part]) -> Content:
    return tuple([part for part in parts if part.text])


def prefixed(prefix: str, content: Content) -> Content:
    if content and isinstance(content[0], Text):
        return (Text(prefix + content[0].text), *content[1:])
    return (Text(prefix), *content)


def _as_text(value: Any) -> Text:
    return Text(value if isinstance(value, str) else json_codec.encode(value).decode())


def left_out(kind: str, param: str, *, refuses: bool) -> str:
    """The line that replaces an attachment which the model cannot read. With `refuses`, an error instead."""
    if refuses:
        raise unsupported(param, _cannot_read(kind, param))
    return f"[Something of the type {kind[:50]} was left out here: this model cannot read it.]"


def _cannot_read(kind: str, param: str) -> str:
    return f"`{param}` is of the type {kind[:50]!r}, which this model cannot read. Remove it."


def image_link(given: GivenPart, param: str, *, refuses: bool) -> ImageLink:
    """An image in any format's shape. One that is malformed has no URL, which matters only to a model that sees."""
    url, detail = "", given.detail
    match given.image_url or given.source:
        case str(url):
            pass
        case {"url": str(url), **rest}:
            detail = rest.get("detail")
        case {"type": "base64", "data": str(data)}:
            url = f"data:;base64,{data}"
    line, refusal = left_out(given.type, param, refuses=False), _cannot_read(given.type, param) if refuses else ""
    return ImageLink(url, param, line, detail == "low", refusal)


def tool_call(call_id: str, name: str, arguments: Any) -> ToolCall:
    written = arguments if isinstance(arguments, str | None) else json_codec.encode(arguments).decode()
    return ToolCall(call_id, name, written or "")


def tool_result(content: Content, call_id: str | None, name: str | None) -> Message:
    """A tool's result. One that answers no call becomes a user's message, as a chat template could not place it."""
    if call_id:
        return Message("tool", content, call_id=call_id, name=name or "")
    return Message("user", prefixed(f"[From the tool {name}]\n" if name else "[From a tool]\n", content))


def encode_reasoning(reasoning: str) -> str:
    return _ENCODED + base64.b64encode(reasoning.encode()).decode()


def decode_reasoning(field: str | None) -> str:
    if field and field.startswith(_ENCODED):
        with suppress(ValueError):
            return base64.b64decode(field.removeprefix(_ENCODED)).decode()
    return ""


def in_template_order(messages: Sequence[Message]) -> list[Message]:
    """The messages in an order that any chat template takes: one system message first, and results after their calls.

    Leading system messages are merged. A later one becomes user text where it stands, so the prefix stays cacheable.
    """
    leading = [text_of(each.content) for each in takewhile(lambda each: each.role == "system", messages)]
    rest = [replace(each, role="user") if each.role == "system" else each for each in messages[len(leading) :]]
    ordered = [Message("system", (Text("\n\n".join(filter(None, leading))),))] if leading else []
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
    """Checks the choice against `tools`, from which hosted tools have already been dropped."""
    tools = [
        tool if tool.parameters is None else replace(tool, parameters=checked_schema(tool.parameters, "tools"))
        for tool in tools
    ]
    if allowed is not None:
        tools = [tool for tool in tools if tool.name in allowed]
    if forced and all(tool.name != forced for tool in tools):
        raise DraftlineError(f"`tool_choice` names {forced[:100]!r}, which is not in `tools`.", param="tool_choice")
    if choice == "required" and not tools:
        message = "`tool_choice` requires a call, but there is no function to call. Hosted tools are not run here."
        raise unsupported("tool_choice", message)
    return Toolbox(tools, "required" if forced else choice, forced, parallel)


def tool_schema(own: Json | None, other: Json | None) -> Json | None:
    """A tool's schema: the route's own field if it is there, and else the one that another format has for it."""
    return other if own is None else own


def check_tool_count(count: int) -> None:
    if count > MAX_TOOLS:
        raise DraftlineError(f"There are over {MAX_TOOLS} tools. Send fewer.", param="tools")


def refuse_client_tool(kind: str, param: str) -> None:
    """Refuses a tool of an unknown type that the client would run. Hosted tools are only dropped."""
    if kind.lower().startswith(_CLIENT_TOOLS):
        message = f"`{param}` is of the type {kind[:50]!r}, which is not known here. Offer it with a name and a schema."
        raise unsupported(param, message)


def hosted_tool_forced(kind: str) -> DraftlineError:
    message = f"`tool_choice` forces the hosted tool {kind[:100]!r}, which is not run here. Offer it as a function."
    return unsupported("tool_choice", message)


def _result_part(given: Any, param: str) -> Part:
    return _part(json_codec.convert(given, GivenPart, param), param, refuses=False)


def _part(given: str | GivenPart, param: str, refuses: bool) -> Part:
    if isinstance(given, str):
        return Text(given)
    if given.type == "refusal":
        return Text(given.refusal or "")
    if given.type in _IMAGE_PARTS:
        return image_link(given, param, refuses=refuses)
    if isinstance(given.text, str):
        return Text(given.text)
    if given.type not in _TEXT_PARTS:
        return Text(left_out(given.type, param, refuses=refuses))
    if given.text is None and not refuses:
        return Text("")
    raise DraftlineError("A text part needs `text`, as a string.", param=f"{param}.text")
