from django.urls import path, re_path
from drf_spectacular.renderers import OpenApiJsonRenderer
from drf_spectacular.views import SpectacularAPIView

from draftline.api import catalogue, credits, errors, keys, receipts, usage

# A last slash is optional on each of these: `asgi.py` drops it.
urlpatterns = [
    path("v1/models", catalogue.ModelsView.as_view()),
    path("v1/models/<path:name>", catalogue.ModelView.as_view()),
    path("v1/credits", credits.CreditsView.as_view()),
    path("v1/credits/redeem", credits.RedeemView.as_view()),
    path("v1/generation", receipts.GenerationView.as_view()),
    path("api/v1/keys", keys.KeysView.as_view()),
    path("api/v1/keys/<int:pk>", keys.OneKeyView.as_view()),
    path("api/v1/ledger", credits.LedgerView.as_view()),
    path("api/v1/requests", receipts.RequestsView.as_view()),
    path("api/v1/usage", usage.UsageView.as_view()),
    path("api/v1/schema", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer])),
    re_path(r"^(?:(?:api/)?v1(?:/|$)|chat/completions/?$)", errors.unknown_route),
]
