"""What the staff's routes share."""

from functools import cache
from typing import Any

from rest_framework import serializers
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from draftline.core.rest.fields import Names, Shape, StrictShape, TypedUsd, validated
from draftline.core.staff_actions import MAX_INTEGER, Action, Field, Kind


class StaffOnly(BasePermission):
    """Staff who have the permission that the console asks for the same act. A view lists them by method, in `needs`."""

    message = "This route is for staff who have its permission."

    def has_permission(self, request: Request, view: Any) -> bool:
        if not request.user.is_staff or request.auth is not None:  # a staff member's token is their organisation's
            return False
        method = method_of(request)
        # A method that is not listed has no handler, and is answered with 405.
        return method not in view.needs or request.user.has_perm(view.needs[method])


def perform(action: Action, request: Request, *subject: object, **more: object) -> Any:
    return action.run(request.user, *subject, **validated(shape_of(action), request.data), **more)


@cache
def shape_of(action: Action) -> type[Shape]:
    """The API's view of an action's fields. It also shows a row that has them."""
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


def method_of(request: Request) -> str:
    return "GET" if request.method == "HEAD" else str(request.method)
