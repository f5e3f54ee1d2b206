"""Records of models, pools, workers and drafters."""

from django.contrib import admin

from draftline.catalogue.models import Model, Pin
from draftline.fleet.drafters.models import DrafterVersion, Rollout, name_of
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools.pools import POOL_SETTINGS
from draftline_web.admin.base import ReadOnlyAdmin, usd_column


@admin.register(Model)
class OfferedModelAdmin(ReadOnlyAdmin):
    input_price = staticmethod(usd_column("price.input_nanos", "input, per million tokens", sorts=False))
    cached_price = staticmethod(usd_column("price.cached_input_nanos", "cached, per million tokens", sorts=False))
    output_price = staticmethod(usd_column("price.output_nanos", "output, per million tokens", sorts=False))

    list_display = ("name", "input_price", "cached_price", "output_price", "context_length", "enabled")
    search_fields = ["name"]
    fields = (*list_display, "pools", "is_private", "private_to", "retires_at", "successor")


@admin.register(Pool)
class PoolAdmin(ReadOnlyAdmin):
    gpu_hour = staticmethod(usd_column("gpu_hour_cost_nanos", "a GPU-hour"))

    list_display = ("name", "served_model", "weight", "min_workers", "max_workers", "gpu_hour")
    search_fields = ["name"]
    fields = ("name", *(each.name for each in POOL_SETTINGS.without("gpu_hour_cost_nanos").fields), "gpu_hour")


@admin.register(Worker)
class WorkerAdmin(ReadOnlyAdmin):
    list_display = ("url", "pool", "enabled", "last_seen_at", "problem")
    list_filter = ["pool", "enabled"]
    list_select_related = ["pool"]
    search_fields = ["url"]
    fields = (*list_display, "max_concurrency", "engine", "gpus", "figures", "drafter", "drafter_problem")


@admin.register(Pin)
class PinAdmin(ReadOnlyAdmin):
    fields = list_display = list_select_related = ("organisation", "pool", "key")
    list_filter = ["pool"]
    search_fields = ["organisation__slug", "organisation__name", "pool__name"]
    ordering = ["organisation__slug"]


@admin.register(DrafterVersion)
class DrafterVersionAdmin(ReadOnlyAdmin):
    list_display = ["pool", "number", "status", "speedup", "private_to", "created_at"]
    list_filter = ["pool", "status"]
    list_select_related = ["pool", "private_to"]
    fields = ["pool", "number", "status", "speedup", "private_to", "created_at", "figures", "checkpoint", "hub_id"]

    @admin.display(description="speed-up")
    def speedup(self, version: DrafterVersion) -> str:
        return version.judgement.summary if version.judgement else "-"


@admin.register(Rollout)
class RolloutAdmin(ReadOnlyAdmin):
    list_display = ["started_at", "pool", "drafter", "is_roll_back", "state", "cause"]
    list_filter = ["pool", "state"]
    list_select_related = ["pool", "version__pool"]
    fields = ["pool", "drafter", "is_roll_back", "state", "cause", "turn", "started_at", "ended_at"]

    def drafter(self, rollout: Rollout) -> str:
        return name_of(rollout.version)
