from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from draftline.drafters.models import DrafterVersion
from draftline.errors import DraftlineError
from draftline.fleet import offers, overview, pools
from draftline.fleet.models import Pin, Pool, Worker
from draftline_web.admin.base import ModelForm, staff_member, usd_column
from draftline_web.admin.fleet import FleetAdmin, changes_in
from draftline_web.admin.join_tokens import new_token_page
from draftline_web.forms import UsdField

_SERVED = [
    "served_model",
    "quantization",
    "drafter",
    "default_parameters",
    "supported_parameters",
    "thinking_switch",
    "reasoning_efforts",
]
_SETTINGS: list[Any] = [
    ("Routing", {"fields": ["weight", "is_fallback", "dedicated_to", "share_cache", "twin", "silence_seconds"]}),
    ("Queue", {"fields": ["paid_weight", "kept_for_paid_percent"]}),
    ("Scaling", {"fields": ["min_workers", "max_workers", "target_load_percent", "worker_concurrency"]}),
    ("Cost", {"fields": ["gpu_hour_cost_nanos", "gpus_per_worker"]}),
    ("What its workers serve", {"fields": _SERVED}),
]
_NOW = ["model_names", "worker_counts", "wanted", "running", "queued", "pinned", "join_token"]


class PoolForm(ModelForm):
    gpu_hour_cost_nanos = UsdField(label="A GPU-hour (USD)", allow_zero=True, initial=0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if owner := self.fields.get("dedicated_to"):
            # Or a page that was opened before the pool was dedicated would make it shared again.
            owner.show_hidden_initial = True

    def clean(self) -> dict[str, Any] | None:
        # Django reads an emptied JSON field as null.
        for name in ("default_parameters", "supported_parameters", "reasoning_efforts"):
            if name in self.cleaned_data and self.cleaned_data[name] is None:
                self.cleaned_data[name] = {} if name == "default_parameters" else []
        if self.instance.pk:
            try:
                offers.check_dedication(self.instance, self.cleaned_data.get("dedicated_to"))
            except DraftlineError as refusal:
                self.add_error("dedicated_to", refusal.message)
        return super().clean()


@admin.register(Pool)
class PoolAdmin(FleetAdmin):
    gpu_hour = staticmethod(usd_column("gpu_hour_cost_nanos", "a GPU-hour"))

    form = PoolForm
    formfield_overrides = {models.JSONField: {"widget": forms.Textarea({"rows": 2, "cols": 60})}}
    autocomplete_fields = ["dedicated_to"]
    list_display = ["name", "model_names", "routing", "worker_counts", "wanted", "running", "queued", "gpu_hour"]
    search_fields = ordering = ("name",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Pool]:
        return overview.pools()

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        listing = super().get_changelist_instance(request)
        for now in overview.of_pools(listing.result_list):
            vars(now.pool)["now"] = now
        return listing

    def get_fieldsets(self, request: HttpRequest, obj: Pool | None = None) -> list[Any]:
        return [(None, {"fields": self.get_readonly_fields(request, obj) or ["name"]}), *_SETTINGS]

    def get_readonly_fields(self, request: HttpRequest, obj: Pool | None = None) -> list[str]:
        return ["name", *_NOW] if obj else []

    def save_model(self, request: HttpRequest, obj: Pool, form: ModelForm, change: bool) -> None:
        if change:
            offers.describe_pool(obj, staff_member(request), **changes_in(form))
        else:
            settings = dict(form.cleaned_data)
            obj.pk = pools.add(settings.pop("name"), staff_member(request), **settings).pk

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[str], dict[str, int], set[str], list[str]]:
        """Django's own list would load every chunk of the pools' drafters, and refuse because those are read-only."""
        counts = {
            "pools": len(objs),
            "pins": Pin.objects.filter(pool__in=objs).count(),
            "drafter versions": DrafterVersion.objects.filter(pool__in=objs).count(),
        }
        lacking = {"pin"} if counts["pins"] and not request.user.has_perm("fleet.delete_pin") else set()
        workers = [f"Worker: {worker}" for worker in Worker.objects.filter(pool__in=objs)]
        return [f"Pool: {pool}" for pool in objs], {name: n for name, n in counts.items() if n}, lacking, workers

    def delete_model(self, request: HttpRequest, obj: Pool) -> None:
        pools.remove(obj, staff_member(request))

    def get_urls(self) -> list[URLPattern]:
        token = path("<int:pk>/token/", self.admin_site.admin_view(self.new_token), name="new_join_token")
        return [token, *super().get_urls()]

    def new_token(self, request: HttpRequest, pk: int) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        return new_token_page(self, request, get_object_or_404(Pool, pk=pk))

    @admin.display(description="models")
    def model_names(self, pool: Pool) -> str:
        return ", ".join(map(str, pool.offered_models.all())) or "none"

    def routing(self, pool: Pool) -> str:
        return _now(pool).routing_in_words

    @admin.display(description="workers")
    def worker_counts(self, pool: Pool) -> str:
        return _link_to("worker", pool, _now(pool).workers_in_words)

    def wanted(self, pool: Pool) -> str:
        return _now(pool).wanted_in_words

    def running(self, pool: Pool) -> int:
        return _now(pool).running

    def queued(self, pool: Pool) -> int:
        return _now(pool).queued

    @admin.display(description="pins")
    def pinned(self, pool: Pool) -> str:
        return _link_to("pin", pool, str(pool.pins.count() or "none"))

    def join_token(self, pool: Pool) -> str:
        state = "It has one, which cannot be shown again." if pool.join_token_hash else "It has none."
        return format_html(
            '{} <a href="{}">Make a new token</a>', state, reverse("admin:new_join_token", args=[pool.pk])
        )


def _now(pool: Pool) -> overview.PoolNow:
    if "now" not in vars(pool):  # a list reads the load once for all its rows
        [vars(pool)["now"]] = overview.of_pools([pool])
    now: overview.PoolNow = vars(pool)["now"]
    return now


def _link_to(table: str, pool: Pool, text: str) -> str:
    listing = reverse(f"admin:fleet_{table}_changelist")
    return format_html('<a href="{}?pool__id__exact={}">{}</a>', listing, pool.pk, text)
