from django.contrib import admin

from draftline.fleet.drafters.models import DrafterVersion, Rollout, name_of
from draftline_web.admin.base import ReadOnlyAdmin


@admin.register(DrafterVersion)
class DrafterVersionAdmin(ReadOnlyAdmin):
    list_display = ["pool", "number", "status", "speedup", "private_to", "created_at"]
    list_filter = ["pool", "status"]
    list_select_related = ["pool", "private_to"]
    fields = ["pool", "number", "status", "speedup", "private_to", "created_at", "figures", "checkpoint", "hub_id"]

    @admin.display(description="speed-up")
    def speedup(self, version: DrafterVersion) -> str:
        return version.judgement.in_words if version.judgement else "-"


@admin.register(Rollout)
class RolloutAdmin(ReadOnlyAdmin):
    list_display = ["started_at", "pool", "drafter", "is_roll_back", "state", "cause"]
    list_filter = ["pool", "state"]
    list_select_related = ["pool", "version__pool"]
    fields = ["pool", "drafter", "is_roll_back", "state", "cause", "turn", "started_at", "ended_at"]

    def drafter(self, rollout: Rollout) -> str:
        return name_of(rollout.version)
