"""The URL root: each concept's API routes, then the pages."""

from importlib import import_module

from django.contrib import admin
from django.urls import include, path, re_path

from draftline.core.rest import routes
from draftline.server.openapi import SchemaView
from draftline.server.unknown_routes import unknown_route

# Importing one declares its routes.
for _module in (
    *("accounts.api", "site.api", "fleet.pools.api", "fleet.workers.api", "fleet.drafters.api"),
    *("catalogue.api", "catalogue.staff_api", "credit.api", "payments.api", "reports.receipts_api"),
    *("reports.usage_api", "promos.api", "keys.api", "statements.api", "tuning.api", "teams.api"),
    *("ops.doctor.api", "ops.pool_check.api"),
):
    import_module(f"draftline.{_module}")

urlpatterns = [
    *routes.urlpatterns(),  # a last slash is optional on each of these: `asgi.py` drops it
    path("api/v1/schema", SchemaView.as_view()),
    re_path(r"^(?:api/)?v1(?:/|$)", unknown_route),
    # With /v1 left out. /credits is a page.
    re_path(r"^(?:(?:chat/)?completions|responses|messages(?:/count_tokens)?)/?$", unknown_route),
    re_path(r"^(?:models|key|generation)$", unknown_route),
    path("admin/", admin.site.urls),
    path("accounts/", include("allauth.urls")),
    path("", include("draftline_web.urls")),
]
