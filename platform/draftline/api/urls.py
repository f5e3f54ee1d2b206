from django.urls import path, re_path
from drf_spectacular.renderers import OpenApiJsonRenderer
from drf_spectacular.views import SpectacularAPIView

from draftline.api import (
    adjustments,
    audit_log,
    campaigns,
    catalogue,
    credits,
    errors,
    keys,
    limits,
    payments,
    receipts,
    statements,
    usage,
)

# A last slash is optional on each of these: `asgi.py` drops it.
urlpatterns = [
    path("v1/models", catalogue.ModelsView.as_view()),
    path("v1/models/<path:name>", catalogue.ModelView.as_view()),
    path("v1/credits", credits.CreditsView.as_view()),
    path("v1/credits/redeem", credits.RedeemView.as_view()),
    path("v1/key", keys.ThisKeyView.as_view()),
    path("v1/generation", receipts.GenerationView.as_view()),
    path("api/v1/keys", keys.KeysView.as_view()),
    path("api/v1/keys/<int:pk>", keys.OneKeyView.as_view()),
    path("api/v1/ledger", credits.LedgerView.as_view()),
    path("api/v1/requests", receipts.RequestsView.as_view()),
    path("api/v1/usage", usage.UsageView.as_view()),
    path("api/v1/limits", limits.LimitsView.as_view()),
    path("api/v1/notices", limits.NoticesView.as_view()),
    path("api/v1/statements", statements.StatementsView.as_view()),
    path("api/v1/statements/<str:month>", statements.StatementView.as_view()),
    path("api/v1/payments", payments.PaymentsView.as_view()),
    path("api/v1/payments/<uuid:reference>", payments.OnePaymentView.as_view()),
    path("api/v1/payments/portal", payments.PortalView.as_view()),
    path("api/v1/auto-top-up", payments.AutoTopUpView.as_view()),
    path("api/v1/auto-top-up/card", payments.CardView.as_view()),
    path("api/v1/stripe/webhook", payments.WebhookView.as_view()),
    # For staff
    path("api/v1/campaigns", campaigns.CampaignsView.as_view()),
    path("api/v1/campaigns/<int:pk>", campaigns.OneCampaignView.as_view()),
    path("api/v1/campaigns/<int:pk>/codes", campaigns.CodesView.as_view()),
    path("api/v1/campaigns/<int:pk>/codes.csv", campaigns.CodesFileView.as_view(), name="campaign_codes_file"),
    path("api/v1/codes/<str:code>", campaigns.OneCodeView.as_view()),
    path("api/v1/grants", adjustments.GrantsView.as_view()),
    path("api/v1/grants/<int:pk>/revoke", adjustments.RevokeView.as_view()),
    path("api/v1/refunds", adjustments.RefundsView.as_view()),
    path("api/v1/audit-log", audit_log.AuditLogView.as_view()),
    path("api/v1/schema", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer])),
    re_path(r"^(?:(?:api/)?v1(?:/|$)|chat/completions/?$)", errors.unknown_route),
]
