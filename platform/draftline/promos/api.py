import csv
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.api.views import KeyView
from draftline.accounts.permissions import user_of
from draftline.core.errors import DraftlineError
from draftline.core.rest.fields import Shape, Usd, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.credit.api import Credits, GrantOut
from draftline.promos import campaigns, redeeming, sign_up_codes
from draftline.promos.campaigns import ADD_CAMPAIGN
from draftline_billing import campaign_results, promos, wallets
from draftline_billing.errors import BillingError
from draftline_billing.models import Campaign, PromoCode


class Code(Shape):
    code = serializers.CharField(max_length=200)


class Redeemed(Credits):
    redeemed = GrantOut()


class RedeemView(KeyView):
    @extend_schema(request=Code, responses=in_data(Redeemed))
    def post(self, request: Request) -> Response:
        """Redeem a promo code."""
        code = validated(Code, request.data)["code"]
        grant = redeeming.redeem(self.key.organisation, code, self.key, request.META["REMOTE_ADDR"])
        return Response({"data": {**Credits(wallets.read(grant.wallet_id)).data, "redeemed": GrantOut(grant).data}})


class CampaignResults(Shape):
    redeemed = serializers.IntegerField()
    spent = Usd(source="spent_nanos", help_text="The campaign's credit that paid for requests.")
    went_on_to_pay = serializers.IntegerField(help_text="Organisations that bought credit after they redeemed.")


class CampaignOut(serializers.ModelSerializer[Campaign]):
    amount = Usd(source="amount_nanos")
    results = serializers.SerializerMethodField()

    class Meta:
        model = Campaign
        fields = [
            *("id", "name", "amount", "starts_at", "ends_at", "max_redemptions", "credit_days"),
            *("max_per_network", "max_per_domain", "needs_card", "needs_github"),
            *("new_organisations_only", "single_use", "enabled", "created_at", "results"),
        ]

    @extend_schema_field(CampaignResults)
    def get_results(self, campaign: Campaign) -> dict[str, Any]:
        return CampaignResults(self._results[campaign.pk]).data

    @cached_property
    def _results(self) -> dict[int, campaign_results.Results]:
        """Worked out once for a whole page."""
        shown: Any = self.root.instance
        return campaign_results.of([each.pk for each in ([shown] if isinstance(shown, Campaign) else shown)])


class CodeOut(serializers.ModelSerializer[PromoCode]):
    class Meta:
        model = PromoCode
        fields = ["id", "code", "campaign", "enabled", "redeemed"]


class Switch(Shape):
    enabled = serializers.BooleanField()


class CampaignsView(ListAPIView[Campaign]):
    """Staff: campaigns and their results, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_campaign", "POST": ADD_CAMPAIGN.permission}
    serializer_class = CampaignOut
    queryset = Campaign.objects.all()

    @extend_schema(request=shape_of(ADD_CAMPAIGN), responses={201: in_data(CampaignOut)})
    def post(self, request: Request) -> Response:
        """Staff: create a campaign, with one shared code or a batch of single-use codes."""
        campaign = perform(ADD_CAMPAIGN, request)
        return Response({"data": CampaignOut(campaign).data}, status.HTTP_201_CREATED)


class OneCampaignView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_campaign", "PATCH": "billing.change_campaign"}

    @extend_schema(responses=in_data(CampaignOut))
    def get(self, request: Request, pk: int) -> Response:
        """Staff: one campaign and its results."""
        return Response({"data": CampaignOut(_campaign(pk)).data})

    @extend_schema(request=Switch, responses=in_data(CampaignOut))
    def patch(self, request: Request, pk: int) -> Response:
        """Staff: switch a campaign on or off."""
        campaign = _campaign(pk)
        campaigns.switch(campaign, user_of(request), **validated(Switch, request.data))
        return Response({"data": CampaignOut(campaign).data})


class CodesView(ListAPIView[PromoCode]):
    """Staff: a campaign's codes."""

    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_promocode"}
    serializer_class = CodeOut
    queryset = PromoCode.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[PromoCode]:
        return _campaign(self.kwargs["pk"]).codes.all()


class CodesFileView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_promocode"}

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request, pk: int) -> HttpResponse:
        """Staff: all of a campaign's codes, each with its sign-up link."""
        codes = _campaign(pk).codes.order_by("pk")
        headers = {
            "content-disposition": f'attachment; filename="campaign-{pk}-codes.csv"',
            "cache-control": "no-store",
        }
        response = HttpResponse(content_type="text/csv", headers=headers)
        link = request.build_absolute_uri(f"/signup?{sign_up_codes.PARAMETER}=")
        writer = csv.writer(response)
        writer.writerow(["code", "link", "enabled", "redeemed"])
        writer.writerows([each.code, link + each.code, str(each.enabled).lower(), each.redeemed] for each in codes)
        return response


class OneCodeView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "billing.view_promocode", "PATCH": "billing.change_promocode"}

    @extend_schema(responses=in_data(CodeOut))
    def get(self, request: Request, code: str) -> Response:
        """Staff: look a code up."""
        return Response({"data": CodeOut(_code(code)).data})

    @extend_schema(request=Switch, responses=in_data(CodeOut))
    def patch(self, request: Request, code: str) -> Response:
        """Staff: switch one code on or off."""
        promo = _code(code)
        campaigns.switch(promo, user_of(request), **validated(Switch, request.data))
        return Response({"data": CodeOut(promo).data})


def _campaign(pk: int) -> Campaign:
    campaign = Campaign.objects.filter(pk=pk).first()
    if campaign is None:
        raise DraftlineError("There is no campaign with that id.", status=404, code="not_found")
    return campaign


def _code(typed: str) -> PromoCode:
    try:
        return promos.find(typed)
    except BillingError as refusal:
        raise DraftlineError(refusal.message, status=404, code="not_found") from None


urlpatterns = [
    path("v1/credits/redeem", RedeemView.as_view()),
    path("api/v1/campaigns", CampaignsView.as_view()),
    path("api/v1/campaigns/<int:pk>", OneCampaignView.as_view()),
    path("api/v1/campaigns/<int:pk>/codes", CodesView.as_view()),
    path("api/v1/campaigns/<int:pk>/codes.csv", CodesFileView.as_view(), name="campaign_codes_file"),
    path("api/v1/codes/<str:code>", OneCodeView.as_view()),
]
