"""The API reference, read from the OpenAPI description, so that it cannot fall behind the routes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from django.urls import resolve

from draftline.core.rest.access import Access, Staff
from draftline.server import openapi

Json = dict[str, Any]
_DEEPEST = 2  # of nested objects whose fields are listed
_ANY_ID = {"reference": "00000000-0000-0000-0000-000000000000"}


class FieldRow(NamedTuple):
    name: str
    kind: str
    is_required: bool
    description: str


class RouteReference(NamedTuple):
    slug: str
    method: str
    path: str
    description: str
    tables: list[tuple[str, list[FieldRow]]]
    scopes: Sequence[str]

    @property
    def summary(self) -> str:
        what = re.split(r"[.:;](?:\s|$)", re.sub(r"^(?:Owners|Staff)[.:] ", "", self.description))[0].replace("`", "")
        return what[:1].upper() + what[1:]


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    is_for_staff: bool = False
    operations: list[RouteReference] = field(default_factory=list)


@cache
def sections() -> list[Section]:
    calling = Section(
        "Generating, embedding and reranking",
        "Send a key in `Authorization: Bearer` or in `x-api-key`. A model's `kind` decides the routes that take it.",
    )
    keyed = Section("Models, stored responses, credit and receipts", "These take a key too.")
    managing = Section(
        "Managing an organisation",
        "These take a signed-in browser's cookie and CSRF token, never a key. `x-organisation` chooses among yours. "
        "Those that name a scope also take a management token that has it, in `Authorization: Bearer`.",
    )
    staff = Section("For staff", "These take a staff member's session.", is_for_staff=True)
    for path, methods in openapi.description()["paths"].items():
        for method, about in methods.items():
            if path.startswith("/v1/"):
                section = calling if "default" in about["responses"] else keyed
            else:
                section = staff if isinstance(_access(method, path), Staff) else managing
            section.operations.append(_operation(method, path, about))
    return [calling, keyed, managing, staff]


def _access(method: str, path: str) -> Access | None:
    """Who may call a route, or None for a route of the gateway's."""
    found = resolve(re.sub(r"\{(\w+)\}", lambda name: _ANY_ID.get(name[1], "1"), path))
    return found.func.cls.access[method.upper()] if hasattr(found.func, "cls") else None


def _operation(method: str, path: str, about: Json) -> RouteReference:
    query = [
        FieldRow(each["name"], _kind(each["schema"]), each.get("required", False), _prose(each))
        for each in about.get("parameters", ())
        if each["in"] == "query"
    ]
    answer = next(iter(about["responses"].values()))
    tables = [("Query", query), ("Body", _content(about.get("requestBody", {}), 1)), ("Answer", _content(answer, 0))]
    filled, scopes = [each for each in tables if each[1]], getattr(_access(method, path), "scopes", ())
    return RouteReference(about["operationId"], method.upper(), path, _prose(about), filled, scopes)


def _content(part: Json, depth: int) -> list[FieldRow]:
    content = part.get("content", {})
    described = content.get("application/json") or content.get("multipart/form-data", {})
    return list(_fields(described.get("schema", {}), "", depth))


def _fields(shape: Json, prefix: str, depth: int) -> Iterator[FieldRow]:
    shape = _resolved(shape)
    for name, member in shape.get("properties", {}).items():
        inner = _resolved(member)
        yield FieldRow(prefix + name, _kind(member), name in shape.get("required", ()), _prose(member))
        if depth < _DEEPEST:
            yield from _fields(inner.get("items", inner), f"{prefix}{name}{'[]' * ('items' in inner)}.", depth + 1)


def _kind(shape: Json) -> str:
    shape = _resolved(shape)
    if "enum" in shape:
        return " | ".join(f'"{each}"' for each in shape["enum"])
    if options := shape.get("anyOf") or shape.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_kind, options)))
    return f"list of {_kind(shape['items'])}" if "items" in shape else str(shape.get("type", "any"))


def _resolved(shape: Json) -> Json:
    if "$ref" in shape:
        return _resolved(openapi.description()["components"]["schemas"][shape["$ref"].rpartition("/")[2]])
    wrapped: list[Json] = shape.get("allOf") or shape.get("anyOf") or []
    return _resolved(wrapped[0]) if len(wrapped) == 1 else shape


def _prose(about: Json) -> str:
    """A description, without the list of choices that the generator adds."""
    return re.sub(r"(?m)^\* `.*$", "", about.get("description", "")).strip()
