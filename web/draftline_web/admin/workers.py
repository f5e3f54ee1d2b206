from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from draftline.accounts.models import User
from draftline.fleet import adding, draining, offers, overview
from draftline.fleet.models import Pool, Worker
from draftline_web.admin.base import ModelForm, form_page, staff_member
from draftline_web.admin.fleet import FleetAdmin
from draftline_web.forms import refusals_beside


class NewWorkerForm(forms.Form):
    url = forms.CharField(label="Address", max_length=200, help_text="As in http://host:8001.")
    pool = forms.ModelChoiceField(Pool.objects.order_by("name"))
    max_concurrency = forms.IntegerField(
        min_value=0, max_value=2**31 - 1, initial=0, help_text="Requests at once. 0 means no limit."
    )

    def add(self, staff: User) -> Worker:
        given = self.cleaned_data
        return adding.add_worker(given["url"], given["pool"].name, staff, given["max_concurrency"])[0]


@admin.register(Worker)
class WorkerAdmin(FleetAdmin):
    list_display = ["url", "pool", "status", "running", "last_seen", "remarks"]
    list_filter = ["pool", "enabled"]
    list_select_related = ["pool"]
    search_fields = ordering = ("url",)
    readonly_fields = [
        *("url", "pool", "status", "running", "last_seen", "its_figures", "problem", "engine", "its_gpus"),
        *("drafter", "drafter_problem"),
    ]
    fields = [*readonly_fields, "max_concurrency"]
    actions = ["drain", "resume"]

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        listing = super().get_changelist_instance(request)
        for now in overview.of_workers(listing.result_list):
            vars(now.worker)["now"] = now
        return listing

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        """Not Django's own, which would hold a transaction open while the worker is asked what it serves."""
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = NewWorkerForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            with refusals_beside(form, "url"):
                worker = form.add(staff_member(request))
                self.message_user(request, f"Added {worker} to the pool {worker.pool}.")
                return redirect("admin:fleet_worker_changelist")
        return form_page(self, request, form, title="Add a worker by its address", button="Add worker")

    def save_model(self, request: HttpRequest, obj: Worker, form: ModelForm, change: bool) -> None:
        offers.change_worker(obj, staff_member(request), **form.cleaned_data)

    def delete_model(self, request: HttpRequest, obj: Worker) -> None:
        draining.remove(obj, staff_member(request))

    @admin.action(description="Drain the selected workers", permissions=["change"])
    def drain(self, request: HttpRequest, selected: QuerySet[Worker]) -> None:
        for worker in selected:
            draining.drain(worker, staff_member(request))
        self.message_user(request, "The selected workers get no new request. Those that they have will finish.")

    @admin.action(description="Resume the selected workers", permissions=["change"])
    def resume(self, request: HttpRequest, selected: QuerySet[Worker]) -> None:
        for worker in selected:
            draining.resume(worker, staff_member(request))
        self.message_user(request, "The selected workers are resumed.")

    def status(self, worker: Worker) -> str:
        return _now(worker).status

    def running(self, worker: Worker) -> str:
        return _now(worker).running_in_words

    @admin.display(ordering="last_seen_at")
    def last_seen(self, worker: Worker) -> str:
        return _now(worker).last_seen_in_words

    @admin.display(description="figures")
    def its_figures(self, worker: Worker) -> str:
        return _now(worker).figures_in_words or "-"

    @admin.display(description="GPUs")
    def its_gpus(self, worker: Worker) -> int:
        return worker.pool.gpus_per_worker if worker.gpus is None else worker.gpus

    @admin.display(description="figures")
    def remarks(self, worker: Worker) -> str:
        return worker.problem or worker.drafter_problem or self.its_figures(worker)


def _now(worker: Worker) -> overview.WorkerNow:
    if "now" not in vars(worker):  # a list reads the load once for all its rows
        [vars(worker)["now"]] = overview.of_workers([worker])
    now: overview.WorkerNow = vars(worker)["now"]
    return now
