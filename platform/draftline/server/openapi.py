"""Our OpenAPI description: Django's routes, and those of the wire formats."""

from functools import cache
from typing import Any

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.renderers import OpenApiJsonRenderer
from drf_spectacular.views import SpectacularAPIView

from draftline.protocol.formats import openapi
from draftline.protocol.types import Json


class _Generator(SchemaGenerator):
    def get_schema(self, request: Any = None, public: bool = False) -> Json:
        schema: Json = super().get_schema(request, public)  # type: ignore[no-untyped-call]
        openapi.add_to(schema)
        return schema


@cache
def description() -> Json:
    """For the reference page."""
    return _Generator().get_schema(public=True)  # type: ignore[no-untyped-call]


class SchemaView(SpectacularAPIView):
    generator_class = _Generator
    renderer_classes = [OpenApiJsonRenderer]
