"""What the staff's routes share."""

from decimal import Decimal
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from draftline.api.fields import Shape
from draftline_billing.errors import BillingError
from draftline_billing.money import parse_usd


class StaffOnly(BasePermission):
    """Staff who have the permission that the admin asks for the same act. A view lists them by method, in `needs`."""

    message = "This route is for staff who have its permission."

    def has_permission(self, request: Request, view: Any) -> bool:
        if not request.user.is_staff:
            return False
        method = "GET" if request.method == "HEAD" else request.method
        # A method that is not listed has no handler, and is answered with 405.
        return method not in view.needs or request.user.has_perm(view.needs[method])


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "number"}], "example": "$1,000.00"})
class TypedUsd(serializers.Field[int, Any, str, Any]):
    """Dollars, as a JSON number or as people type them. Its value is in nano-dollars."""

    def to_internal_value(self, data: Any) -> int:
        # Python writes a small float with an exponent, which `parse_usd` refuses.
        text = format(Decimal(repr(data)), "f") if isinstance(data, float) else str(data)
        try:
            return parse_usd(text)
        except BillingError as refusal:
            raise serializers.ValidationError(refusal.message) from None


class OrganisationFilter(Shape):
    organisation = serializers.CharField(required=False, help_text="Its slug, its name or a member's address.")
