"""Maps Responses' functions, custom tools and namespaces to the plain functions that a model knows, and back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.protocol.formats import conversation, fields
from draftline.protocol.types import Json, Tool, Toolbox

_CALLABLE = ("function", "custom")


class _Grammar(Struct):
    syntax: str | None = None
    definition: str | None = None


class _Tool(Struct):
    name: fields.Name
    description: str | None = None
    parameters: Json | None = None
    input_schema: Json | None = None  # Anthropic's name for them
    strict: bool | None = None
    format: _Grammar | None = None
    tools: list[Json] | None = None  # a namespace's


class _CustomArguments(Struct):
    input: str


class Chosen(Struct, omit_defaults=True):
    type: str
    name: str | None = None
    namespace: str | None = None


class ToolChoice(Chosen):
    mode: Literal["auto", "required"] | None = None
    tools: list[Chosen] | None = None


class ClientTool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False  # it takes free text, which the model gives as the one argument `input`


class Tools:
    def __init__(self, given: Sequence[tuple[Json, str]]) -> None:
        """`given` has each tool with its place in the request. Hosted tools are dropped."""
        self.listed = [_listed(tool) for tool, _ in given if _kind(tool) in (*_CALLABLE, "namespace")]
        flattened = (each for tool, param in given for each in _flattened(tool, param, None))
        found = list(islice(flattened, conversation.MAX_TOOLS + 1))
        conversation.check_tool_count(len(found))
        uses = Counter(origin.name for origin, _ in found)
        # A client's instructions call a tool by its own name, so that is kept unless another has it too.
        self._names = {
            origin[:2]: _qualified(*origin[:2]) if uses[origin.name] > 1 else origin.name for origin, _ in found
        }
        self._origins = {self._names[origin[:2]]: origin for origin, _ in found}
        self._functions = [_function(self._names[origin[:2]], origin, tool) for origin, tool in found]

    def name_for_model(self, name: str, namespace: str | None) -> str:
        return self._names.get((name, namespace or None), name)

    def origin_of(self, name_for_model: str) -> ClientTool:
        return self._origins.get(name_for_model) or ClientTool(name_for_model)

    def toolbox(self, choice: Literal["auto", "none", "required"] | ToolChoice, parallel: bool | None) -> Toolbox:
        if isinstance(choice, str):
            return conversation.toolbox(self._functions, choice, parallel=parallel)
        if choice.type == "allowed_tools":
            names = {self.name_for_model(each.name or "", each.namespace) for each in choice.tools or ()}
            return conversation.toolbox(self._functions, choice.mode or "auto", allowed=names, parallel=parallel)
        if choice.type not in _CALLABLE:
            raise conversation.hosted_tool_forced(choice.type)
        if not choice.name:
            raise DraftlineError("`tool_choice` needs the tool's `name`.", param="tool_choice.name")
        forced = self.name_for_model(choice.name, choice.namespace)
        return conversation.toolbox(self._functions, forced=forced, parallel=parallel)


def custom_arguments(text: str) -> str:
    return json_codec.encode({"input": text}).decode()


def custom_input(arguments: str) -> str:
    try:
        return msgspec.json.decode(arguments, type=_CustomArguments).input
    except (msgspec.DecodeError, RecursionError):
        return arguments


def _kind(tool: Json) -> object:
    return tool.get("type") or "function"


def _listed(tool: Json) -> Json:
    """A tool as a response repeats it."""
    required = {"type": "function", "parameters": None, "strict": None} if _kind(tool) == "function" else {}
    return {**required, **{name: value for name, value in tool.items() if value is not None}}


def _flattened(given: Json, param: str, namespace: str | None) -> Iterator[tuple[ClientTool, _Tool]]:
    kind = json_codec.convert(_kind(given), str, f"{param}.type")
    if kind in _CALLABLE:
        tool = json_codec.convert(given, _Tool, param)
        yield ClientTool(tool.name, namespace, kind == "custom"), tool
    elif kind == "namespace":
        group = json_codec.convert(given, _Tool, param)
        for index, member in enumerate(group.tools or ()):
            yield from _flattened(member, f"{param}.tools[{index}]", group.name)
    else:
        conversation.refuse_client_tool(kind, param)


def _qualified(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


def _function(name: str, origin: ClientTool, tool: _Tool) -> Tool:
    description = f"({origin.namespace}) {tool.description or ''}" if origin.namespace else tool.description
    if not origin.is_custom:
        return Tool(name, description, conversation.tool_schema(tool.parameters, tool.input_schema), tool.strict)
    about = "The tool's whole input, as plain text."
    if tool.format and tool.format.definition:
        about += f" It must match this {tool.format.syntax or ''} grammar:\n{tool.format.definition}"
    properties = {"input": {"type": "string", "description": about}}
    return Tool(name, description, {"type": "object", "properties": properties, "required": ["input"]})
