"""Staff adjustments: grant credit, revoke a grant, refund a request."""

import hashlib

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import organisations
from draftline.accounts.api.audit_log import OrganisationFilter
from draftline.accounts.organisations import ORGANISATION
from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Shape, Usd, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.core.staff_actions import Field, Kind
from draftline.credit import adjustments
from draftline.credit.adjustments import GRANT, REFUND, REVOKE
from draftline.credit.api import GrantOut
from draftline_billing.models import Grant

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, OpenApiParameter.HEADER, description="Calls with the same key make one grant."
)
_GRANT = GRANT.plus(ORGANISATION)
_REFUND = REFUND.plus(
    ORGANISATION, Field("request", Kind.TEXT, "Request", "A response's `id`, or its `x-request-id`.", required=True)
)


class StaffGrant(GrantOut):
    organisation = serializers.CharField(source="wallet.organisation", help_text="Its slug.")

    class Meta(GrantOut.Meta):
        fields = [*GrantOut.Meta.fields, "revoked_at", "organisation"]


class RequestRefund(Shape):
    request_id = serializers.CharField()
    amount = Usd(source="amount_nanos")
    grants = StaffGrant(many=True)


@extend_schema_view(get=extend_schema(parameters=[OrganisationFilter]))
class GrantsView(ListAPIView[Grant]):
    """Staff: every organisation's grants, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_grant", "POST": GRANT.permission}
    serializer_class = StaffGrant
    queryset = Grant.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Grant]:
        grants = Grant.objects.select_related("wallet__organisation")
        reference = validated(OrganisationFilter, self.request.query_params).get("organisation")
        return grants.filter(wallet=organisations.find(reference).wallet_id) if reference else grants

    @extend_schema(request=shape_of(_GRANT), parameters=[IDEMPOTENCY_KEY], responses={201: in_data(StaffGrant)})
    def post(self, request: Request) -> Response:
        """Staff: give an organisation credit. It sees the reason in its ledger."""
        key = request.headers.get(IDEMPOTENCY_KEY.name)
        # Hashed, so that any text fits the ledger and none shows in the organisation's view of it.
        grant = perform(_GRANT, request, key=hashlib.sha256(key.encode()).hexdigest() if key else None)
        return Response({"data": StaffGrant(grant).data}, status.HTTP_201_CREATED)


class RevokeView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": REVOKE.permission}

    @extend_schema(request=shape_of(REVOKE), responses=in_data(StaffGrant))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: take back what is left of a grant."""
        perform(REVOKE, request, grant := adjustments.find_grant(pk))
        return Response({"data": StaffGrant(grant).data})


class RefundsView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": REFUND.permission}

    @extend_schema(request=shape_of(_REFUND), responses={201: in_data(RequestRefund)})
    def post(self, request: Request) -> Response:
        """Staff: give back what a request cost, once."""
        given = validated(shape_of(_REFUND), request.data)
        receipt = adjustments.find_receipt(organisations.find(given["organisation"]), given["request"])
        grants = REFUND.run(user_of(request), receipt, reason=given["reason"])
        refund = {"request_id": receipt.request_id, "amount_nanos": receipt.cost_nanos, "grants": grants}
        return Response({"data": RequestRefund(refund).data}, status.HTTP_201_CREATED)


urlpatterns = [
    path("api/v1/grants", GrantsView.as_view()),
    path("api/v1/grants/<int:pk>/revoke", RevokeView.as_view()),
    path("api/v1/refunds", RefundsView.as_view()),
]
