"""Staff: related sign-ups, and revoking their unspent promo credit."""

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Shape, Usd, in_data, refuse_other_filters, validated
from draftline.core.rest.staff import StaffOnly
from draftline.credit import adjustments
from draftline.credit.staff_api import StaffGrant
from draftline_billing import clusters
from draftline_billing.models import Grant


class ClusterName(Shape):
    trait = serializers.ChoiceField(clusters.TRAITS)
    value = serializers.CharField()


class ClusterOut(ClusterName):
    organisations = serializers.IntegerField(source="wallets")
    granted = Usd(source="granted_nanos")
    unspent = Usd(source="unspent_nanos")
    first_at = serializers.DateTimeField()
    last_at = serializers.DateTimeField()


class Clusters(Shape):
    data = ClusterOut(many=True)  # type: ignore[assignment]


class ClusterGrant(StaffGrant):
    has_paid = serializers.BooleanField(help_text="Its organisation has also bought credit.")

    class Meta(StaffGrant.Meta):
        fields = [*StaffGrant.Meta.fields, "has_paid"]


class GrantsToRevoke(Shape):
    reason = serializers.CharField()
    grants = serializers.JSONField(help_text=f"The ids of up to {adjustments.MOST_REVOKED_AT_ONCE} promo grants.")

    def validate_grants(self, ids: object) -> object:
        if not (isinstance(ids, list) and all(type(each) is int and 0 < each < 2**63 for each in ids)):
            raise serializers.ValidationError("Give a list of ids.")
        return ids


class Revoked(Shape):
    grants = serializers.IntegerField(help_text="Those that had already ended are not counted.")
    amount = Usd(source="nanos")


class ClustersView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_campaign"}

    @extend_schema(responses=Clusters)
    def get(self, request: Request) -> Response:
        """Staff: recent redemptions that share a network, a private mail domain or a card. The largest come first."""
        refuse_other_filters(request.query_params)
        return Response(Clusters({"data": clusters.largest()}).data)


@extend_schema_view(get=extend_schema(parameters=[ClusterName]))
class PreviewView(ListAPIView[Grant]):
    """Staff: a cluster's grants that have credit left."""

    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_grant"}
    serializer_class = ClusterGrant
    queryset = Grant.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Grant]:
        unspent = clusters.unspent_grants(**validated(ClusterName, self.request.query_params))
        return unspent.select_related("wallet__organisation")


class RevokeManyView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": "billing.change_grant"}

    @extend_schema(request=GrantsToRevoke, responses=in_data(Revoked))
    def post(self, request: Request) -> Response:
        """Staff: take back what is left of many promo grants."""
        given = validated(GrantsToRevoke, request.data)
        revoked = adjustments.revoke_promos(given["grants"], user_of(request), reason=given["reason"])
        return Response({"data": Revoked(revoked).data})


urlpatterns = [
    path("api/v1/clusters", ClustersView.as_view()),
    path("api/v1/clusters/grants", PreviewView.as_view()),
    path("api/v1/clusters/revoke", RevokeManyView.as_view()),
]
