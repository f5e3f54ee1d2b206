"""`response_format` and `tools`, as one grammar in llguidance's dialect of Lark."""

import json
from contextlib import suppress
from dataclasses import dataclass

from draftline_inference.engine.grammar import MAX_SCHEMA_ENTRIES, Grammar, GrammarError
from draftline_inference.text.markup import CLOSE_THOUGHT, OPEN_CALL, OPEN_THOUGHT, Thinking
from draftline_inference.text.text_model import TextModel
from draftline_inference.worker.bodies import CompletionBody, Function, Schema, Tool
from draftline_inference.worker.errors import ApiError, invalid, unsupported
from draftline_inference.worker.schemas import without_inexact_numbers, without_unenforceable
from draftline_inference.worker.tool_calls import AFTER_ARGUMENTS, BEFORE_ARGUMENTS, BEFORE_NAME

MAX_GRAMMAR_CHARACTERS = 2**20
_MAX_SCHEMA_DEPTH = 128  # llguidance reads no deeper JSON

# Room for a space, or a new line and its indent. With no bound, a small model can write white space for ever.
_WHITESPACE = r" |\n[ \t]{0,20}"
_ANY_OBJECT: Schema = {"type": "object"}
_NO_ARGUMENTS: Schema = {"type": "object", "additionalProperties": False}
_TEXT = "TEXT: /(?s:.*)/"


@dataclass(frozen=True, slots=True)
class ToolChoice:
    """The tool calls that an answer may or must make."""

    functions: list[Function]
    required: bool
    named: bool
    several: bool


def read_tool_choice(body: CompletionBody) -> ToolChoice | None:
    functions, choice = [tool.function for tool in body.tools or ()], body.tool_choice or "auto"
    if isinstance(choice, Tool):
        if not (named := [function for function in functions if function.name == choice.function.name]):
            raise invalid("`tool_choice` names a function that is not in `tools`. Name one that is.", "tool_choice")
        return ToolChoice(named, required=True, named=True, several=False)
    if choice == "required" and not functions:
        raise invalid("`tool_choice` requires a call, but there are no `tools`. Send some.", "tool_choice")
    if choice == "none" or not functions:
        return None
    return ToolChoice(functions, choice == "required", named=False, several=body.parallel_tool_calls is not False)


def read_schema(body: CompletionBody) -> Schema | None:
    """The schema that the answer's content must match, if any."""
    wanted = body.response_format
    if wanted is None or wanted.type == "text":
        return None
    schema = wanted.json_schema.schema if wanted.json_schema else wanted.schema
    if schema is None and wanted.type == "json_schema":
        raise invalid("`response_format.json_schema.schema` is missing. Send a JSON schema there.", "response_format")
    return _ANY_OBJECT if schema is None else schema


def make_grammar(
    schema: Schema | None, tool_choice: ToolChoice | None, thinking: Thinking, model: TextModel
) -> Grammar | None:
    content = None
    if schema is not None:  # compiled alone even beside tools, so that an error names the right field
        _check_size(schema, "response_format")
        _check_exact(schema, "The schema in `response_format`", "response_format")
        content = _compile(f"start: {_json(schema, exact=True)}", model, "response_format")
        if thinking != "no":
            content = _compile(_after_thought(_json(schema, exact=True), thinking), model, "response_format")
    if tool_choice is None:
        return content
    arguments = [_arguments(function) for function in tool_choice.functions]
    with suppress(ApiError):
        return _with_calls(schema, tool_choice, arguments, thinking, model)
    # Agents offer many tools, with any schema at all. One that promises nothing must not fail the request.
    for index, function in enumerate(tool_choice.functions):
        if not function.strict:
            arguments[index] = _enforceable(arguments[index], model)
    with suppress(ApiError):
        return _with_calls(schema, tool_choice, arguments, thinking, model)
    strict = [own if each.strict else _ANY_OBJECT for each, own in zip(tool_choice.functions, arguments, strict=True)]
    return _with_calls(schema, tool_choice, strict, thinking, model)


def _arguments(function: Function) -> Schema:
    schema = _NO_ARGUMENTS if function.parameters is None else function.parameters | _ANY_OBJECT
    if function.strict:
        _check_size(schema, "tools")
        _check_exact(schema, f"The schema of `{function.name}` in `tools`", "tools")
        return schema
    return _ANY_OBJECT if _is_too_large(schema) else without_inexact_numbers(schema)


def _enforceable(schema: Schema, model: TextModel) -> Schema:
    """As much of a tool's schema as compiles: all, or all but some keywords, or the names that it requires."""
    loosened = without_unenforceable(schema)
    for candidate in (schema, loosened, _ANY_OBJECT | {"required": loosened.get("required", [])}):
        with suppress(ApiError):
            _compile(f"start: {_json(candidate, exact=False)}", model, "tools")
            return candidate
    return _ANY_OBJECT


def _is_too_large(schema: Schema) -> bool:
    values: list[tuple[object, int]] = [(schema, 0)]
    for value, depth in values:  # grows as it is read
        if isinstance(value, dict | list):
            values += [(each, depth + 1) for each in (value.values() if isinstance(value, dict) else value)]
        if len(values) > MAX_SCHEMA_ENTRIES or depth > _MAX_SCHEMA_DEPTH:
            return True
    return False


def _check_size(schema: Schema, param: str) -> None:
    if _is_too_large(schema):
        size = f"over {MAX_SCHEMA_ENTRIES} keys and items, or over {_MAX_SCHEMA_DEPTH} levels"
        raise invalid(f"A schema in `{param}` has {size}. Simplify it.", param)


def _check_exact(schema: Schema, name: str, param: str) -> None:
    if without_inexact_numbers(schema) != schema:
        message = f"{name} has a number past 2^53 or with too many digits to be enforced exactly. Make it a string."
        raise invalid(message, param)


def _after_thought(answer: str, thinking: Thinking) -> str:
    """The rules for an answer that follows any reasoning, which is free text."""
    if thinking == "no":
        return f"start: {answer}"
    thought = "thought /\\n{1,2}/?"
    before = thought if thinking == "inside" else f"({_literal(OPEN_THOUGHT)} {thought})?"
    return f"start: {before} answer\nanswer: {answer}\nthought[lazy]: TEXT {_literal(CLOSE_THOUGHT)}\n{_TEXT}"


def _free_text(thinking: Thinking) -> str:
    """The rules for free text that may end in tool calls. Inside reasoning, a call's tag is only text."""
    closed, opened = f"TEXT {_literal(CLOSE_THOUGHT)} TEXT", f"/\\s*/ {_literal(OPEN_THOUGHT)}"
    before = {"no": "TEXT", "inside": closed, "may": f"{opened} {closed} | TEXT & ~({opened} TEXT)"}[thinking]
    return f"start: TEXT | opened calls\nopened[lazy]: BEFORE {_literal(OPEN_CALL)}\nBEFORE: {before}\n{_TEXT}"


def _with_calls(
    schema: Schema | None, tool_choice: ToolChoice, arguments: list[Schema], thinking: Thinking, model: TextModel
) -> Grammar:
    opening, functions = _literal(OPEN_CALL), tool_choice.functions
    if tool_choice.required:
        rules = [_after_thought(f"{opening} calls", thinking)]
    elif schema is not None:
        rules = [_after_thought(f"{opening} calls | content", thinking), f"content: {_json(schema, exact=True)}"]
    else:
        rules = [_free_text(thinking)]
    rules.append(f'calls: call ("\\n" {opening} call)*' if tool_choice.several else "calls: call")
    names = (BEFORE_NAME + json.dumps(function.name, ensure_ascii=False) + BEFORE_ARGUMENTS for function in functions)
    each = " | ".join(f"{_literal(name)} arguments_{index}" for index, name in enumerate(names))
    rules.append(f"call: ({each}) {_literal(AFTER_ARGUMENTS)}")
    for index, function in enumerate(functions):
        rules.append(f"arguments_{index}: {_json(arguments[index], exact=bool(function.strict))}")
    return _compile("\n".join(rules), model, "tools")


def _json(schema: Schema, exact: bool) -> str:
    """A schema as a Lark rule. Unless it must be exact, a keyword that llguidance cannot enforce is passed over."""
    options = {"whitespace_pattern": _WHITESPACE, "lenient": not exact, "coerce_one_of": not exact}
    return "%json " + json.dumps(schema | {"x-guidance": options}, default=float)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _compile(lark: str, model: TextModel, param: str) -> Grammar:
    if not model.tokenizer.end_tokens:
        raise unsupported(f"`{param}` for a model that has no end-of-text token", param)
    if len(lark) > MAX_GRAMMAR_CHARACTERS:
        raise invalid(f"`{param}` holds over 1 MiB of schemas. Send less.", param)
    try:
        return Grammar.compile(lark, model.token_table)
    except GrammarError as error:
        raise invalid(f"A schema in `{param}` cannot be enforced: {error}. Correct or simplify it.", param) from None
