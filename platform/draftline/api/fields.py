"""What several routes' shapes share."""

from decimal import Decimal
from functools import cache
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field, inline_serializer
from rest_framework import serializers
from rest_framework.serializers import BaseSerializer

from draftline_billing.money import to_usd

Shape = serializers.Serializer[Any]


@extend_schema_field(OpenApiTypes.DECIMAL)
class Usd(serializers.ReadOnlyField):
    """Nano-dollars, shown as an exact number of dollars."""

    def to_representation(self, value: int) -> Decimal:
        return to_usd(value)


@cache
def in_data(shape: type[BaseSerializer[Any]]) -> BaseSerializer[Any]:
    """The schema of `{"data": ...}`."""
    return inline_serializer(f"{shape.__name__}Response", {"data": shape()})


def validated(shape: type[Shape], data: Any) -> dict[str, Any]:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)
