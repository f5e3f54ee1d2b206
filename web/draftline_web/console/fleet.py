"""Pools and workers as they are now."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from draftline.accounts.models import User
from draftline.fleet import overview
from draftline.fleet.models import Pool, Worker
from draftline.fleet.workers import controls
from draftline.fleet.workers.adding import ADD_WORKER
from draftline.fleet.workers.controls import CHANGE_WORKER
from draftline.reports import margins
from draftline_web.common import navigation
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import ActionForm, action_page, edit_page

MARGIN_DAYS = 7


@dataclass(frozen=True, slots=True)
class Card:
    now: overview.PoolOverview
    workers: list[overview.WorkerOverview]
    margin: margins.Earnings | None

    @property
    def tokens_per_second(self) -> float:
        serving = (each.worker for each in self.workers if each.status in ("ready", "draining"))
        return sum(worker.figures.get("tokens_per_second") or 0 for worker in serving)


@staff_page("", "home", None, READ)
def home(request: HttpRequest, staff: User) -> HttpResponse:
    return redirect(next((name for _, name, needed in navigation.FOR_STAFF if staff.has_perm(needed)), "admin:index"))


@staff_page("fleet/", "fleet", "fleet.view_pool", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    cards = cards_of(overview.pools(), staff)
    context = {
        "cards": cards,
        "ready": sum(card.now.workers["ready"] for card in cards),
        "workers": sum(len(card.workers) for card in cards),
        "running": sum(card.now.running for card in cards),
        "queued": sum(card.now.queued for card in cards),
        "tokens_per_second": sum(card.tokens_per_second for card in cards),
        "margin_days": MARGIN_DAYS,
    }
    return render(request, "draftline/console/fleet.html", context)


def cards_of(pools: Iterable[Pool], staff: User) -> list[Card]:
    """`pools` come from `overview.pools`."""
    listed, workers = overview.of_pools(pools), defaultdict(list)
    for each in overview.of_workers(worker for now in listed for worker in now.pool.workers.all()):
        workers[each.worker.pool_id].append(each)
    earned = margins.report(days=MARGIN_DAYS).pools if staff.has_perm("fleet.view_uptime") else []
    by_pool = {margin.pool: margin for margin in earned}
    return [
        Card(now, sorted(workers[now.pool.pk], key=lambda each: each.worker.url), by_pool.get(now.pool.name))
        for now in listed
    ]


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
