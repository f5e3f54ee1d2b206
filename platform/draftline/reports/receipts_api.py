"""The routes for receipts and refusals."""

from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import READS_USAGE, WITH_KEY, key_of, organisation_of
from draftline.core.errors import not_found
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, moment, validated
from draftline.reports import exports, search
from draftline.usage import receipts, refusals
from draftline.usage.models import Receipt, Refusal
from draftline_billing.ledger import charges
from draftline_billing.money import to_usd

_NULL_IF_EMPTY = (
    *("user", "tag", "client_request_id", "service_tier", "batch_id"),
    *("finish_reason", "stopped_by", "error_code", "drafter"),
)


class Prices(Shape):
    """US dollars for a million tokens, as they were when the request was admitted, with any discount taken off."""

    input = Usd(source="input_nanos")
    cached_input = Usd(source="cached_input_nanos")
    output = Usd(source="output_nanos")


class Timing(Shape):
    queue_ms = serializers.FloatField(allow_null=True)
    first_token_ms = serializers.FloatField(allow_null=True)
    decode_ms = serializers.FloatField()
    tokens_per_second = serializers.FloatField(allow_null=True)


class ProposerCounts(Shape):
    steps = serializers.IntegerField()
    drafted = serializers.IntegerField()
    accepted = serializers.IntegerField()


class Speculation(Shape):
    mode = serializers.CharField()
    steps = serializers.IntegerField()
    drafted = serializers.IntegerField()
    accepted = serializers.IntegerField()
    acceptance_length = serializers.FloatField(allow_null=True)
    proposers = serializers.DictField(
        child=ProposerCounts(),
        required=False,
        help_text="The part of each of `drafter`, `copy`, `prediction` and `grammar` that drafted, if the worker says.",
    )


class ReceiptOut(serializers.ModelSerializer[Receipt]):
    id = serializers.CharField(source="response_id")
    prices = Prices(source="price")
    cost = Usd(source="cost_nanos")
    written_off = Usd(source="written_off_nanos")
    refunded = serializers.SerializerMethodField(help_text="What staff gave back: all of the cost, or 0.")
    cause = serializers.SerializerMethodField(help_text="Why it was refused, if that was before it ran.")
    timing = Timing(source="*")
    speculation = serializers.SerializerMethodField()

    class Meta:
        model = Receipt
        fields = [
            *("id", "request_id", "model", "key", "user", "tag", "streamed", "sampling", "admitted_at", "settled_at"),
            *("client_request_id", "outcome", "finish_reason", "stopped_by", "error_code", "cause"),
            *("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "estimated"),
            *("prices", "cost", "written_off", "refunded", "timing", "speculation", "drafter"),
            *("service_tier", "discount_percent", "batch_id", "price_basis"),
        ]
        extra_kwargs = {name: {"allow_null": True} for name in _NULL_IF_EMPTY}

    @extend_schema_field(OpenApiTypes.DECIMAL)
    def get_refunded(self, receipt: Receipt) -> Decimal:
        return to_usd(receipt.cost_nanos if receipt.request_id in self._refunded_ids else 0)

    def get_cause(self, receipt: Receipt) -> str | None:
        return self.context.get("cause")

    @cached_property
    def _refunded_ids(self) -> set[str]:
        """The ids of the refunded requests among those shown, in one query for a whole page."""
        shown: Any = self.root.instance
        return charges.refunded(each.request_id for each in ([shown] if isinstance(shown, Receipt) else shown))

    @extend_schema_field(Speculation(allow_null=True))
    def get_speculation(self, receipt: Receipt) -> dict[str, Any] | None:
        return receipts.speculation(receipt)

    def to_representation(self, instance: Receipt) -> dict[str, Any]:
        return {name: None if value == "" else value for name, value in super().to_representation(instance).items()}


class ReceiptQuery(Shape):
    id = serializers.CharField(max_length=200, help_text="A response's `id`, or its `x-request-id`.")


class SearchQuery(Shape):
    q = serializers.CharField(source="text", required=False, help_text="An id, yours or ours, or a whole `user`.")
    key = serializers.IntegerField(required=False, min_value=1, max_value=2**63 - 1)
    model = serializers.CharField(required=False)
    tag = serializers.CharField(required=False)
    outcome = serializers.ChoiceField(Receipt.Outcome.values, required=False)
    service_tier = serializers.ChoiceField(Receipt.Tier.values, required=False)
    batch_id = serializers.CharField(required=False)
    start = moment()
    end = moment()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "start" in attrs and "end" in attrs and attrs["end"] < attrs["start"]:
            raise serializers.ValidationError({"end": "The range ends before it starts. Swap `start` and `end`."})
        return attrs


class RefusalOut(serializers.ModelSerializer[Refusal]):
    class Meta:
        model = Refusal
        fields = ["request_id", "key", "model", "route", "status", "error_code", "cause", "refused_at"]


@route("GET /v1/generation", WITH_KEY, query=ReceiptQuery, shows=ReceiptOut)
def get_receipt(request: Request) -> Receipt | Response:
    """One request's receipt. It exists by the time the response's last event is sent."""
    organisation, any_id = key_of(request).organisation, validated(ReceiptQuery, request.query_params)["id"]
    if receipt := receipts.find(organisation, any_id):
        return receipt
    if refusal := refusals.find(organisation, any_id):
        return Response({"data": ReceiptOut(refusals.as_receipt(refusal), context={"cause": refusal.cause}).data})
    raise not_found("Your organisation has no finished request with that id. Give the `id` of a response.", param="id")


@route("GET /api/v1/requests", READS_USAGE, query=SearchQuery, lists=ReceiptOut)
def list_receipts(request: Request) -> QuerySet[Receipt]:
    """The organisation's receipts, newest first."""
    return search.matching(organisation_of(request), _search_in(request))


@route("GET /api/v1/requests.csv", READS_USAGE, query=SearchQuery, responses={(200, "text/csv"): OpenApiTypes.STR})
@route("GET /api/v1/requests.json", READS_USAGE, query=SearchQuery, responses={200: OpenApiTypes.ANY})
def download_receipts(request: Request) -> StreamingHttpResponse:
    """Every receipt that matches, streamed as `csv` or `json`."""
    return exports.download(request, organisation_of(request), list_receipts(request), request.path.rpartition(".")[2])


@route("GET /api/v1/refusals", READS_USAGE, query=SearchQuery, lists=RefusalOut)
def list_refusals(request: Request) -> QuerySet[Refusal]:
    """The latest 100 requests that were refused before they ran, each with its cause."""
    return search.matching_refusals(organisation_of(request), _search_in(request))


def _search_in(request: Request) -> search.Search:
    return search.Search(**validated(SearchQuery, request.query_params))
