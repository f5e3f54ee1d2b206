"""Our OpenAPI description. Django does not serve the generating routes, so they are added from their request types."""

from functools import cache
from typing import Any

import msgspec
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer
from drf_spectacular.views import SpectacularAPIView

from draftline.protocol.formats import anthropic, chat, completions, fields, responses
from draftline.protocol.formats.openapi import ANSWERS, FIELDS

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/"
_FORMATS = {"Chat": chat.Body, "Completions": completions.Body, "Responses": responses.Body, "Messages": anthropic.Body}
_COUNT_TOKENS = "/v1/messages/count_tokens"
_ROUTES = {
    "/v1/chat/completions": ("Chat", "OpenAI's chat completions."),
    "/v1/completions": ("Completions", "OpenAI's plain completions."),
    "/v1/responses": ("Responses", "OpenAI's Responses. Nothing is stored, so `input` is the whole conversation."),
    "/v1/messages": ("Messages", "Anthropic's Messages. `max_tokens` is required."),
    _COUNT_TOKENS: ("Messages", "The `input_tokens` of a Messages request. It is free."),
}
_LEFT_OUT = ("title", "default", "propertyNames")  # a private name, a null, and what OpenAPI 3.0 cannot say


class _Generator(SchemaGenerator):
    def get_schema(self, request: Any = None, public: bool = False) -> Json:
        schema: Json = super().get_schema(request, public)  # type: ignore[no-untyped-call]
        for prefix, body in _FORMATS.items():
            _, shapes = msgspec.json.schema_components([body], ref_template="{name}")
            shapes["Body"]["properties"] = _described(shapes["Body"]["properties"], fields.refused_by(body))
            named = {_name(prefix, name): _in_openapi(shape, prefix) for name, shape in shapes.items()}
            schema["components"]["schemas"].update(named)
        schema["paths"].update({path: {"post": _operation(path, *about)} for path, about in _ROUTES.items()})
        return schema


@cache
def description() -> Json:
    """For the reference page."""
    return _Generator().get_schema(public=True)  # type: ignore[no-untyped-call]


class SchemaView(SpectacularAPIView):
    generator_class = _Generator
    renderer_classes = [OpenApiJsonRenderer]


def _described(properties: Json, refused: list[str]) -> Json:
    taken = sorted(properties.keys() - set(refused), key=list(FIELDS).index)
    return {name: {**properties[name], "description": FIELDS[name]} for name in taken}


def _operation(path: str, prefix: str, description: str) -> Json:
    whole, error = ({"application/json": {"schema": shape}} for shape in (ANSWERS[path], {"type": "object"}))
    streamed = {} if path == _COUNT_TOKENS else {"text/event-stream": {"schema": {"type": "string"}}}
    body = {"application/json": {"schema": {"$ref": f"{_REFERENCE}{prefix}Body"}}}
    return {
        "operationId": path.strip("/").replace("/", "_") + "_create",
        "description": description,
        "tags": ["v1"],
        "security": [{"apiKey": []}],
        "requestBody": {"required": True, "content": body},
        "responses": {
            "200": {"description": "The answer, as the format's maker describes it.", "content": whole | streamed},
            "default": {"description": "An error, in the format's own envelope.", "content": error},
        },
    }


def _name(prefix: str, name: str) -> str:
    return prefix + name.lstrip("_")


def _in_openapi(shape: Json, prefix: str) -> Json:
    """msgspec writes JSON Schema 2020-12, and the rest of the description is OpenAPI 3.0."""
    written: Json = {}
    for key, value in shape.items():
        if key == "$ref":
            written[key] = _REFERENCE + _name(prefix, value)
        elif key == "properties":
            written[key] = {name: _in_openapi(each, prefix) for name, each in value.items()}
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            written[key] = _in_openapi(value, prefix)
        elif key == "anyOf":
            written[key] = [_in_openapi(each, prefix) for each in value if each != {"type": "null"}]
            written["nullable"] = len(written[key]) < len(value)
        elif key not in _LEFT_OUT and value != []:
            written[key] = value
    return {"items": {}, **written} if written.get("type") == "array" else written
