"""Our OpenAPI description: Django's routes, and those of the wire formats."""

from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer

from draftline.accounts.permissions import MemberAccess, WithApiKey, WithToken
from draftline.protocol.formats import openapi
from draftline.protocol.types import Json


class _Generator(SchemaGenerator):
    def get_schema(self, request: Any = None, public: bool = False) -> Json:
        schema: Json = super().get_schema(request, public)  # type: ignore[no-untyped-call]
        openapi.add_to(schema)
        return schema


@cache
def description() -> Json:
    """The OpenAPI description. It takes half a second to make, so it is made once."""
    return _Generator().get_schema(public=True)  # type: ignore[no-untyped-call]


@require_safe
def schema(request: HttpRequest) -> HttpResponse:
    return HttpResponse(_as_json(), content_type=OpenApiJsonRenderer.media_type)


@cache
def _as_json() -> bytes:
    return bytes(OpenApiJsonRenderer().render(description()))


class _TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = WithToken
    name = "managementToken"

    def get_security_requirement(self, auto_schema: Any) -> Any:
        access = auto_schema.view.access[auto_schema.method]
        return {self.name: []} if isinstance(access, MemberAccess) and access.scopes else []

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class _ApiKeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = WithApiKey
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
