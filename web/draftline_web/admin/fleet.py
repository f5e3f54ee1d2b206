from django import forms
from django.contrib import admin
from django.db import models
from django.db.models import Count, QuerySet
from django.http import HttpRequest

from draftline.accounts import audit_log
from draftline.fleet.addresses import normalise_address
from draftline.fleet.models import Model, Pool, Worker
from draftline_web.admin.base import ModelAdmin, ModelForm, staff_member, usd_column
from draftline_web.admin.fields import UsdField


class FleetAdmin(ModelAdmin):
    """Every change to the fleet goes in the audit log."""

    def save_model(self, request: HttpRequest, obj: models.Model, form: ModelForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if changes := {name: _as_json(form.cleaned_data[name]) for name in form.changed_data}:
            self._record(request, "changed" if change else "added", obj, changes=changes)

    def delete_model(self, request: HttpRequest, obj: models.Model) -> None:
        self._record(request, "removed", obj)
        super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[models.Model]) -> None:
        for row in queryset:
            self.delete_model(request, row)

    def _record(self, request: HttpRequest, verb: str, row: models.Model, **details: object) -> None:
        audit_log.record(staff_member(request), f"{self.opts.model_name}.{verb}", None, name=str(row), **details)


def _as_json(value: object) -> object:
    if isinstance(value, QuerySet):
        return [str(row) for row in value]
    return str(value) if isinstance(value, models.Model) else value


class PricedModelForm(ModelForm):
    input_price_nanos = UsdField(label="Input price", help_text="USD per million tokens.", allow_zero=True)
    cached_input_price_nanos = UsdField(
        label="Cached price",
        help_text="For input that a worker had cached. Leave it empty for the input price.",
        allow_zero=True,
        required=False,
    )
    output_price_nanos = UsdField(label="Output price", help_text="USD per million tokens.", allow_zero=True)


@admin.register(Model)
class OfferedModelAdmin(FleetAdmin):
    input_price = staticmethod(usd_column("input_price_nanos", "input, per million tokens"))
    output_price = staticmethod(usd_column("output_price_nanos", "output, per million tokens"))

    form = PricedModelForm
    list_display = ["name", "input_price", "output_price", "context_length", "enabled"]
    search_fields = ordering = ("name",)
    fields = [
        "name",
        "input_price_nanos",
        "cached_input_price_nanos",
        "output_price_nanos",
        "context_length",
        "pools",
        "enabled",
    ]


@admin.register(Pool)
class PoolAdmin(FleetAdmin):
    list_display = ["name", "served_model", "worker_count"]
    search_fields = ordering = ("name",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Pool]:
        pools: QuerySet[Pool] = super().get_queryset(request).annotate(worker_count=Count("workers"))
        return pools

    @admin.display(description="workers", ordering="worker_count")
    def worker_count(self, pool: Pool) -> int:
        return int(vars(pool)["worker_count"])


class WorkerForm(ModelForm):
    url = forms.CharField(label="Address", max_length=200, help_text="As in http://host:8001.")

    def clean_url(self) -> str:
        return normalise_address(self.cleaned_data["url"])


@admin.register(Worker)
class WorkerAdmin(FleetAdmin):
    form = WorkerForm
    list_display = ["url", "pool", "max_concurrency", "enabled", "embedded"]
    list_filter = ["pool", "enabled"]
    list_select_related = ["pool"]
    search_fields = ordering = ("url",)
    fields = ["url", "pool", "max_concurrency", "enabled"]
