"""Pools and workers as they are now."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.fleet import overview
from draftline.fleet.models import Worker
from draftline.fleet.workers import controls
from draftline.fleet.workers.adding import ADD_WORKER
from draftline.fleet.workers.controls import CHANGE_WORKER
from draftline.reports import margins
from draftline_web.common import navigation
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import ActionForm, action_page, edit_page

MARGIN_DAYS = 7


@staff_page("", "home", None, READ)
def home(request: HttpRequest, staff: User) -> HttpResponse:
    return redirect(next((name for _, name, needed in navigation.FOR_STAFF if staff.has_perm(needed)), "admin:index"))


@staff_page("fleet/", "fleet", "fleet.view_pool", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    pools, by_name = overview.of_pools(overview.pools()), margins_for(staff)
    serving = [worker for now in pools for worker in now.having("ready", "draining")]
    context = {
        "cards": [(now, by_name.get(now.pool.name)) for now in pools],
        "ready": sum(now.counts["ready"] for now in pools),
        "workers": sum(len(now.workers) for now in pools),
        "running": sum(now.running for now in pools),
        "spare": sum(now.spare for now in pools),
        "queued": sum(now.queued for now in pools),
        "tokens_per_second": sum(worker.figures.get("tokens_per_second") or 0 for worker in serving),
        "margin_days": MARGIN_DAYS,
    }
    return render(request, "draftline/console/fleet.html", context)


def margins_for(staff: User) -> dict[str, margins.Earnings]:
    """Each pool's margin by its name, if this person may see margins."""
    earned = margins.report(days=MARGIN_DAYS).pools if staff.has_perm("fleet.view_uptime") else []
    return {margin.pool: margin for margin in earned}


@staff_page("fleet/workers/<int:pk>/drain/", "drain", "fleet.change_worker", ACT, enabled=False)
@staff_page("fleet/workers/<int:pk>/resume/", "resume", "fleet.change_worker", ACT, enabled=True)
def switch_worker(request: HttpRequest, staff: User, pk: int, enabled: bool) -> HttpResponse:
    worker = get_object_or_404(Worker, pk=pk)
    (controls.resume if enabled else controls.drain)(worker, staff)
    effect = "is back in service" if enabled else "gets no new request. Those that it has will finish"
    return succeeded(request, f"{worker} {effect}.", "console:fleet")


@staff_page("fleet/workers/<int:pk>/remove/", "remove_worker", "fleet.delete_worker", ACT)
def remove_worker(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    controls.remove(worker := get_object_or_404(Worker, pk=pk), staff)
    return succeeded(request, f"{worker} was removed.", "console:fleet")


@staff_page("fleet/workers/new/", "add_worker", ADD_WORKER.permission, FORM)
def add_worker(request: HttpRequest, staff: User) -> HttpResponse:
    form = ActionForm(ADD_WORKER, request)
    form.beside, form.fields["pool"].initial = "url", request.GET.get("pool")
    return action_page(
        request,
        staff,
        form,
        title="Add a worker",
        says="For a server that is already running, such as vLLM. Draftline's own workers join with a pool's command.",
        button="Add worker",
        done="Added {}.".format,
        back=reverse("console:fleet"),
    )


@staff_page("fleet/workers/<int:pk>/", "worker", CHANGE_WORKER.permission, FORM)
def change_worker(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    worker, back = get_object_or_404(Worker, pk=pk), reverse("console:fleet")
    title, done = f"The worker {worker}", f"{worker} is saved."
    return edit_page(request, staff, CHANGE_WORKER, worker, title=title, button="Save worker", done=done, back=back)
