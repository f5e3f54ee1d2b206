"""The fields and checks that routes' shapes share, and the shape of a staff action."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any

from django.http import QueryDict
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request

from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import MAX_INTEGER, Action, Field, Kind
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
    # Refuses a field that it does not know, as a misspelt limit must not pass as no limit. This is no docstring,
    # which the OpenAPI description would repeat for every subclass.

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


def validated(shape: type[Shape], data: Any) -> dict[str, Any]:
    """A body or a query, parsed with a shape. Raises if it does not fit."""
    serializer = shape(data=data)
    if isinstance(data, QueryDict):
        refuse_other_filters(data, serializer.fields)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def refuse_other_filters(query: QueryDict, names: Iterable[str] = ()) -> None:
    """Refuse a query parameter that the route does not know, as it would seem to have been applied.

    `names` are remembered on the query, so that a later call for paging knows them too.
    """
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


def perform(action: Action, request: Request, *subject: object, **more: object) -> Any:
    """Run a staff action with the fields in a request's body."""
    return action.run(request.user, *subject, **validated(shape_of(action), request.data), **more)


@cache
def shape_of(action: Action) -> type[Shape]:
    """The serializer for an action's fields. It reads a body, and also shows a row that has those fields."""
    return type(action.name, (StrictShape,), {field.key: _json_field(field) for field in action.fields})


def _json_field(field: Field) -> "serializers.Field[Any, Any, Any, Any]":
    is_text = field.kind in (Kind.TEXT, Kind.LINES)
    options: dict[str, Any] = {
        "required": field.required,
        "help_text": field.help or None,
        "allow_null": field.clearable and not is_text and field.kind not in (Kind.WORDS, Kind.SAMPLING),
        "source": field.name if field.name != field.key else None,
    }
    if options["allow_null"]:
        options["help_text"] = field.help.replace("Empty:", "null:")
    match field.kind:
        case Kind.WHOLE:
            return serializers.IntegerField(min_value=field.least, max_value=field.most, **options)
        case Kind.NUMBER:
            return serializers.FloatField(**options)
        case Kind.USD:
            return TypedUsd(allow_zero=not field.least, **options)
        case Kind.SWITCH:
            return serializers.BooleanField(**options)
        case Kind.MOMENT | Kind.FIRST_DAY | Kind.LAST_DAY:
            return serializers.DateTimeField(**options)
        case Kind.WORDS | Kind.RECORDS:
            return Names(allow_empty=not field.required, **options)
        case Kind.SAMPLING:
            return serializers.DictField(**options)
    most = field.most if field.most < MAX_INTEGER else None
    return serializers.CharField(allow_blank=field.clearable and is_text, max_length=most, **options)
