"""The URL root: each concept's API routes, then the pages."""

from django.contrib import admin
from django.urls import include, path, re_path

from draftline.server.openapi import SchemaView
from draftline.server.unknown_routes import unknown_route

# A last slash is optional on each of their routes: `asgi.py` drops it.
_APIS = (
    "draftline.accounts.api.audit_log",
    "draftline.accounts.api.suspensions",
    "draftline.accounts.api.tiers",
    "draftline.accounts.api.tokens",
    "draftline.catalogue.api",
    "draftline.catalogue.staff_api",
    "draftline.credit.api",
    "draftline.credit.staff_api",
    "draftline.fleet.drafters.api",
    "draftline.fleet.pools.api",
    "draftline.fleet.workers.api",
    "draftline.fleet.workers.joining_api",
    "draftline.keys.api",
    "draftline.ops.doctor.api",
    "draftline.ops.pool_check.api",
    "draftline.payments.api",
    "draftline.promos.api",
    "draftline.promos.clusters_api",
    "draftline.reports.receipts_api",
    "draftline.reports.staff_api",
    "draftline.reports.usage_api",
    "draftline.site.api",
    "draftline.statements.api",
    "draftline.teams.api",
    "draftline.tuning.api",
)

urlpatterns = [
    *(path("", include(module)) for module in _APIS),
    path("api/v1/schema", SchemaView.as_view()),
    re_path(r"^(?:api/)?v1(?:/|$)", unknown_route),
    # With /v1 left out. /credits is a page.
    re_path(r"^(?:(?:chat/)?completions|responses|messages(?:/count_tokens)?)/?$", unknown_route),
    re_path(r"^(?:models|key|generation)$", unknown_route),
    path("admin/", admin.site.urls),
    path("accounts/", include("allauth.urls")),
    path("", include("draftline_web.urls")),
]
