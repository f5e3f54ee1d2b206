"""The route that redeems a code, and staff's for campaigns, codes and clusters of related sign-ups."""

import csv

from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import WITH_KEY, key_of, user_of
from draftline.core.errors import not_found
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, perform, refuse_other_filters, validated
from draftline.credit import adjustments
from draftline.credit.api import Credits, GrantOut, StaffGrant
from draftline.promos import campaigns, redeeming, sign_up_codes
from draftline.promos.campaigns import ADD_CAMPAIGN
from draftline_billing.errors import BillingError
from draftline_billing.ledger import wallets
from draftline_billing.models import Campaign, Grant, PromoCode
from draftline_billing.promos import clusters, outcomes, promo_codes

_SEES_CODES = Staff("billing.view_promocode")


class Code(Shape):
    code = serializers.CharField(max_length=200)


class Redeemed(Credits):
    redeemed = GrantOut()


class CampaignResults(Shape):
    redeemed = serializers.IntegerField()
    spent = Usd(source="spent_nanos", help_text="The campaign's credit that paid for requests.")
    went_on_to_pay = serializers.IntegerField(help_text="Organisations that bought credit after they redeemed.")


class CampaignOut(serializers.ModelSerializer[Campaign]):
    amount = Usd(source="amount_nanos")
    results = CampaignResults(source="outcome", read_only=True)

    class Meta:
        model = Campaign
        fields = [
            *("id", "name", "amount", "starts_at", "ends_at", "max_redemptions", "credit_days"),
            *("max_per_network", "max_per_domain", "needs_card", "needs_github"),
            *("new_organisations_only", "single_use", "enabled", "created_at", "results"),
        ]


class CodeOut(serializers.ModelSerializer[PromoCode]):
    class Meta:
        model = PromoCode
        fields = ["id", "code", "campaign", "enabled", "redeemed"]


class Switch(Shape):
    enabled = serializers.BooleanField()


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


@route("POST /v1/credits/redeem", WITH_KEY, body=Code, shows=Redeemed)
def redeem(request: Request) -> Response:
    """Redeem a promo code."""
    key, code = key_of(request), validated(Code, request.data)["code"]
    grant = redeeming.redeem(key.organisation, code, key, request.META["REMOTE_ADDR"])
    return Response({"data": {**Credits(wallets.read(grant.wallet_id)).data, "redeemed": GrantOut(grant).data}})


@route("GET /api/v1/campaigns", Staff("billing.view_campaign"), lists=CampaignOut, each_page=outcomes.attach)
def list_campaigns(request: Request) -> QuerySet[Campaign]:
    """Staff: campaigns and their results, newest first."""
    return Campaign.objects.all()


@route("POST /api/v1/campaigns", ADD_CAMPAIGN, shows=CampaignOut, status=201)
def add_campaign(request: Request) -> Campaign:
    """Staff: create a campaign, with one shared code or a batch of single-use codes."""
    return outcomes.attach([perform(ADD_CAMPAIGN, request)])[0]


@route("GET /api/v1/campaigns/<int:pk>", Staff("billing.view_campaign"), shows=CampaignOut)
def get_campaign(request: Request, pk: int) -> Campaign:
    """Staff: one campaign and its results."""
    return outcomes.attach([_find_campaign(pk)])[0]


def _find_campaign(pk: int) -> Campaign:
    if campaign := Campaign.objects.filter(pk=pk).first():
        return campaign
    raise not_found("There is no campaign with that id.")


@route("PATCH /api/v1/campaigns/<int:pk>", Staff("billing.change_campaign"), body=Switch, shows=CampaignOut)
def switch_campaign(request: Request, pk: int) -> Campaign:
    """Staff: switch a campaign on or off."""
    campaigns.switch(campaign := get_campaign(request, pk), user_of(request), **validated(Switch, request.data))
    return campaign


@route("GET /api/v1/campaigns/<int:pk>/codes", _SEES_CODES, lists=CodeOut)
def list_codes(request: Request, pk: int) -> QuerySet[PromoCode]:
    """Staff: a campaign's codes."""
    return _find_campaign(pk).codes.all()


@route("GET /api/v1/campaigns/<int:pk>/codes.csv", _SEES_CODES, responses={(200, "text/csv"): OpenApiTypes.STR})
def download_codes(request: Request, pk: int) -> HttpResponse:
    """Staff: all of a campaign's codes, each with its sign-up link."""
    codes = list_codes(request, pk).order_by("pk")
    headers = {"content-disposition": f'attachment; filename="campaign-{pk}-codes.csv"'}
    response = HttpResponse(content_type="text/csv", headers=headers)
    link = request.build_absolute_uri(f"/signup?{sign_up_codes.PARAMETER}=")
    writer = csv.writer(response)
    writer.writerow(["code", "link", "enabled", "redeemed"])
    writer.writerows([each.code, link + each.code, str(each.enabled).lower(), each.redeemed] for each in codes)
    return response


@route("GET /api/v1/codes/<str:code>", _SEES_CODES, shows=CodeOut)
def get_code(request: Request, code: str) -> PromoCode:
    """Staff: look a code up."""
    try:
        return promo_codes.find(code)
    except BillingError as refusal:
        raise not_found(refusal.message) from None


@route("PATCH /api/v1/codes/<str:code>", Staff("billing.change_promocode"), body=Switch, shows=CodeOut)
def switch_code(request: Request, code: str) -> PromoCode:
    """Staff: switch one code on or off."""
    campaigns.switch(promo := get_code(request, code), user_of(request), **validated(Switch, request.data))
    return promo


@route("GET /api/v1/clusters", Staff("billing.view_campaign"), responses=Clusters)
def list_clusters(request: Request) -> Response:
    """Staff: recent redemptions that share a network, a private mail domain or a card. The largest come first."""
    refuse_other_filters(request.query_params)
    return Response(Clusters({"data": clusters.largest()}).data)


@route("GET /api/v1/clusters/grants", Staff("billing.view_grant"), query=ClusterName, lists=ClusterGrant)
def list_cluster_grants(request: Request) -> QuerySet[Grant]:
    """Staff: a cluster's grants that have credit left."""
    unspent = clusters.unspent_grants(**validated(ClusterName, request.query_params))
    return unspent.select_related("wallet__organisation")


@route("POST /api/v1/clusters/revoke", Staff("billing.change_grant"), body=GrantsToRevoke, shows=Revoked)
def revoke_many(request: Request) -> adjustments.RevokedCredit:
    """Staff: take back what is left of many promo grants."""
    given = validated(GrantsToRevoke, request.data)
    return adjustments.revoke_promos(given["grants"], user_of(request), reason=given["reason"])
