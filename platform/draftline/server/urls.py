"""The URL root: each concept's API routes, then the pages."""

import re
from importlib import import_module

from django.contrib import admin
from django.http import HttpRequest, JsonResponse
from django.urls import include, path, re_path, resolve
from django.views.decorators.csrf import csrf_exempt

from draftline.core.errors import anthropic_envelope, not_found, openai_envelope
from draftline.core.rest import routes
from draftline.gateway import app as gateway
from draftline.server import openapi

# Importing one declares its routes.
for _module in (
    *("accounts.api", "site.api", "fleet.pools.api", "fleet.workers.api", "fleet.drafters.api"),
    *("catalogue.api", "catalogue.staff_api", "credit.api", "payments.api", "reports.receipts_api"),
    *("reports.usage_api", "promos.api", "keys.api", "statements.api", "tuning.api", "teams.api"),
    *("stored_responses.api", "files.api", "batches.api", "outbox.webhooks.api", "marketplaces.api"),
    *("ops.doctor.api", "ops.pool_check.api", "contracts.api", "invoices.api", "fleet.rent.api"),
):
    import_module(f"draftline.{_module}")
admin.autodiscover()


@csrf_exempt
def unknown_route(request: HttpRequest) -> JsonResponse:
    """A 404 in the caller's wire format, which names the likely mistake."""
    site, path = request.build_absolute_uri("/").rstrip("/"), request.path.rstrip("/")
    meant = "/v1" + re.sub(r"^(/api)?(/v1)*", "", path)
    is_anthropic = meant.startswith(gateway.ANTHROPIC_PREFIX)
    if meant in gateway.PATHS or resolve(meant).func is not unknown_route:
        remedy = f"The base URL is {site}" + (" for Anthropic's clients, which add /v1." if is_anthropic else "/v1.")
    elif meant.startswith("/v1/responses/"):
        remedy = "A stored response can be fetched or deleted, and its input listed. Nothing else can be done to it."
    else:
        remedy = f"{site}/reference/ lists those that there are."
    envelope = anthropic_envelope if is_anthropic else openai_envelope
    error = not_found(f"There is no route {request.path[:200]}. {remedy}")
    return JsonResponse(envelope(error), status=404)


urlpatterns = [
    *routes.urlpatterns(),  # a last slash is optional on each of these: `asgi.py` drops it
    path("api/v1/schema", openapi.schema),
    re_path(r"^(?:api/)?v1(?:/|$)", unknown_route),
    # With /v1 left out. /credits is a page.
    re_path(r"^(?:(?:chat/)?completions|embeddings|rerank|responses|messages(?:/count_tokens)?)/?$", unknown_route),
    re_path(r"^(?:models|key|generation)$", unknown_route),
    path("admin/", admin.site.urls),
    path("accounts/", include("allauth.urls")),
    path("", include("draftline_web.urls")),
]
