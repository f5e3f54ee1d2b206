"""Removing from a JSON schema the keywords that llguidance cannot enforce."""

import json
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from llguidance import LLMatcher

from draftline_inference.worker.bodies import Schema

_LARGEST_EXACT = 2**53  # llguidance holds every number as a double
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA = ("const", "enum", "default", "examples", "example")
# Each can be tried alone, on a value of this type.
_TRIED_ON = {"type": "null", "pattern": "string", "format": "string", "required": "object"} | dict.fromkeys(
    _BOUNDS, "number"
)


def without_inexact_numbers(schema: Schema) -> Schema:
    return _without(schema, _is_inexact)


def without_unenforceable(schema: Schema) -> Schema:
    def is_unenforceable(keyword: str, value: Any) -> bool:
        if keyword == "$ref":
            return not _resolves(value, schema)
        if keyword not in _TRIED_ON:
            return False
        alone = json.dumps({"type": _TRIED_ON[keyword], keyword: value}, default=float)
        return LLMatcher.validate_grammar_with_warnings(f"start: %json {alone}")[0]

    return _without(schema, is_unenforceable)


def _without(schema: Schema, is_unwanted: Callable[[str, Any], bool]) -> Schema:
    def inside(value: Any) -> Any:
        if isinstance(value, list):
            return [inside(each) for each in value]
        return _without(value, is_unwanted) if isinstance(value, dict) else value

    kept = {}
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[keyword] = {name: inside(each) for name, each in value.items()}
        elif not is_unwanted(keyword, value):
            kept[keyword] = value if keyword in _DATA else inside(value)
    return kept


def _is_inexact(keyword: str, value: Any) -> bool:
    if keyword in _BOUNDS:
        return isinstance(value, Decimal) or (isinstance(value, int) and abs(value) > _LARGEST_EXACT)
    return keyword in ("const", "enum") and _holds_inexact_number(value)


def _holds_inexact_number(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_inexact_number, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float) and float(f"{value:.{sys.float_info.dig}g}") != value:
        return True  # it has more digits than are sure to come back as they were written
    return isinstance(value, Decimal) or (isinstance(value, int | float) and abs(value) > _LARGEST_EXACT)


def _resolves(reference: Any, root: Schema) -> bool:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return False
    place: Any = root
    for step in unquote(reference).split("/")[1:]:
        members = {str(index): each for index, each in enumerate(place)} if isinstance(place, list) else place
        place = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return isinstance(place, dict | bool)
