"""What several routes' shapes share."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any

from django.http import QueryDict
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field, inline_serializer
from rest_framework import serializers
from rest_framework.serializers import BaseSerializer

from draftline.core.errors import DraftlineError
from draftline_billing.errors import BillingError
from draftline_billing.money import parse_usd, to_usd

Shape = serializers.Serializer[Any]


@extend_schema_field(OpenApiTypes.DECIMAL)
class Usd(serializers.ReadOnlyField):
    """Nano-dollars, shown as an exact number of dollars."""

    def to_representation(self, value: int) -> Decimal:
        return to_usd(value)


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}], "example": "$1,000.00"})
class TypedUsd(serializers.Field[int, Any, Decimal, Any]):
    """Dollars as a JSON number or as people type them, read into nano-dollars."""

    def __init__(self, *, allow_zero: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.allow_zero = allow_zero

    def to_representation(self, value: int) -> Decimal:
        return to_usd(value)

    def to_internal_value(self, data: Any) -> int:
        # A float's shortest form is what was sent, but it may have an exponent.
        typed = f"{Decimal(repr(data)):f}" if isinstance(data, float) else str(data)
        try:
            return parse_usd(typed, allow_zero=self.allow_zero)
        except BillingError as refusal:
            raise serializers.ValidationError(refusal.message) from None


class Names(serializers.ListField):
    child = serializers.CharField()

    def run_child_validation(self, data: Any) -> Any:
        try:
            return super().run_child_validation(data)
        except serializers.ValidationError:  # its detail is nested by index, which our envelope cannot show
            raise serializers.ValidationError("Give a list of names.") from None


class StrictShape(Shape):
    """Refuses a field that it does not know: a misspelt limit must not pass as no limit."""

    def to_internal_value(self, data: Any) -> Any:
        if unknown := sorted(data.keys() - self.fields.keys()):
            message = f"There is no such field. The fields are {', '.join(self.fields)}."
            raise serializers.ValidationError({unknown[0][:100]: [message]})
        return super().to_internal_value(data)


def moment() -> serializers.DateTimeField:
    """One end of a range, in a query."""
    return serializers.DateTimeField(required=False, validators=[_plausible])


def _plausible(moment: datetime) -> None:
    if not 2000 <= moment.year <= 2200:
        raise serializers.ValidationError("Give a time between the years 2000 and 2200.")


@cache
def in_data(shape: type[BaseSerializer[Any]]) -> BaseSerializer[Any]:
    """The schema of `{"data": ...}`."""
    return inline_serializer(f"{shape.__name__}Response", {"data": shape()})


def validated(shape: type[Shape], data: Any) -> dict[str, Any]:
    serializer = shape(data=data)
    if isinstance(data, QueryDict):
        refuse_other_filters(data, serializer.fields)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def refuse_other_filters(query: QueryDict, names: Iterable[str] = ()) -> None:
    """A filter that was ignored would pass for one that was applied. A query keeps the names that it is told of."""
    filters = vars(query).setdefault("filters", set())
    filters.update(names)
    if unknown := sorted(query.keys() - filters - {"limit", "cursor", "format", "_organisation"}):
        known = f"The filters are {', '.join(sorted(filters))}." if filters else "It has none."
        raise DraftlineError(f"This route has no filter {unknown[0][:100]!r}. {known}", param=unknown[0][:100])


class PostalIdentity(StrictShape):
    """A party to a statement."""

    legal_name = serializers.CharField(required=False, allow_blank=True)
    address = serializers.CharField(required=False, allow_blank=True)
    tax_id = serializers.CharField(required=False, allow_blank=True)
