from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.api.authentication import KeyView, organisation_of
from draftline.api.fields import Shape, Usd, in_data, validated
from draftline.errors import DraftlineError
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing import request_refunds
from draftline_billing.money import to_usd


class Prices(Shape):
    """US dollars for a million tokens, as they were when the request was admitted."""

    input = Usd(source="input_nanos")
    cached_input = Usd(source="cached_input_nanos")
    output = Usd(source="output_nanos")


class Timing(Shape):
    queue_ms = serializers.FloatField(allow_null=True)
    first_token_ms = serializers.FloatField(allow_null=True)
    decode_ms = serializers.FloatField()
    tokens_per_second = serializers.FloatField(allow_null=True)


class Speculation(Shape):
    mode = serializers.CharField()
    steps = serializers.IntegerField()
    drafted = serializers.IntegerField()
    accepted = serializers.IntegerField()
    acceptance_length = serializers.FloatField(allow_null=True)


class ReceiptOut(serializers.ModelSerializer[Receipt]):
    id = serializers.CharField(source="response_id")
    prices = Prices(source="price")
    cost = Usd(source="cost_nanos")
    written_off = Usd(source="written_off_nanos")
    refunded = serializers.SerializerMethodField(help_text="What staff gave back: all of the cost, or 0.")
    timing = Timing(source="*")
    speculation = serializers.SerializerMethodField()

    class Meta:
        model = Receipt
        fields = [
            *("id", "request_id", "model", "key", "streamed", "sampling", "admitted_at", "settled_at"),
            *("outcome", "finish_reason", "stopped_by", "error_code"),
            *("prompt_tokens", "cached_tokens", "completion_tokens", "estimated", "prices", "cost", "written_off"),
            *("refunded", "timing", "speculation"),
        ]

    @extend_schema_field(OpenApiTypes.DECIMAL)
    def get_refunded(self, receipt: Receipt) -> Decimal:
        return to_usd(receipt.cost_nanos if receipt.request_id in self._refunded_ids else 0)

    @cached_property
    def _refunded_ids(self) -> set[str]:
        """One query for a whole page."""
        shown: Any = self.root.instance
        return request_refunds.refunded(each.request_id for each in ([shown] if isinstance(shown, Receipt) else shown))

    @extend_schema_field(Speculation(allow_null=True))
    def get_speculation(self, receipt: Receipt) -> dict[str, Any] | None:
        return receipts.speculation(receipt)

    def to_representation(self, instance: Receipt) -> dict[str, Any]:
        return {name: None if value == "" else value for name, value in super().to_representation(instance).items()}

    def get_extra_kwargs(self) -> dict[str, Any]:
        return {name: {"allow_null": True} for name in ("finish_reason", "stopped_by", "error_code")}


class ReceiptQuery(Shape):
    id = serializers.CharField(max_length=200, help_text="A response's `id`, or its `x-request-id`.")


class GenerationView(KeyView):
    @extend_schema(parameters=[ReceiptQuery], responses=in_data(ReceiptOut))
    def get(self, request: Request) -> Response:
        """One request's receipt. It exists by the time the response's last event is sent."""
        receipt = receipts.find(self.key.organisation, validated(ReceiptQuery, request.query_params)["id"])
        if receipt is None:
            message = "Your organisation has no finished request with that id. Give the `id` of a response."
            raise DraftlineError(message, status=404, code="not_found", param="id")
        return Response({"data": ReceiptOut(receipt).data})


class RequestsView(ListAPIView[Receipt]):
    """The organisation's receipts, newest first."""

    serializer_class = ReceiptOut
    queryset = Receipt.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Receipt]:
        return organisation_of(self.request).receipts.all()
