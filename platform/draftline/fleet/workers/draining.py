"""Taking a worker out of service, and putting it back."""

import time
from dataclasses import replace

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.core.rows import apply
from draftline.core.staff_actions import Action
from draftline.fleet import load
from draftline.fleet.models import Worker
from draftline.fleet.workers import worker_settings
from draftline.fleet.workers.adding import CONCURRENCY

_POLL_SECONDS = 0.25


def drain(worker: Worker, actor: Actor) -> None:
    """It gets no new request, and those that it has run to their end."""
    _switch(worker, actor, enabled=False)


def resume(worker: Worker, actor: Actor) -> None:
    _switch(worker, actor, enabled=True)


@transaction.atomic
def remove(worker: Worker, actor: Actor) -> None:
    audit_log.record(actor, "worker.removed", None, url=worker.url, pool=worker.pool.name)
    worker_settings.forget(worker)
    worker.delete()


def wait_until_drained(worker: Worker, *, timeout_seconds: float) -> None:
    """Returns once no gateway has a request on a worker that has just been drained."""
    deadline = time.monotonic() + timeout_seconds
    time.sleep(load.UNSEEN_FOR.total_seconds())
    while True:
        running = load.read().running[worker.url]
        if Worker.objects.filter(url=worker.url, enabled=True).exists():
            raise DraftlineError(f"The worker {worker} was put back in service while it drained. Drain it again.")
        if not running:
            return
        if time.monotonic() >= deadline:
            raise DraftlineError(
                f"The worker {worker} is still draining after {timeout_seconds:g} s, with {running} running. "
                "Run this again to wait longer."
            )
        time.sleep(_POLL_SECONDS)


@transaction.atomic
def _switch(worker: Worker, actor: Actor, *, enabled: bool) -> None:
    rows.lock(worker, no_key=False)
    if worker.enabled != enabled:
        worker.enabled, worker.drained_at = enabled, None if enabled else timezone.now()
        worker.save(update_fields=["enabled", "drained_at"])
        worker_settings.keep(worker, enabled=enabled)
        action = "worker.resumed" if enabled else "worker.drained"
        audit_log.record(actor, action, None, url=worker.url, pool=worker.pool.name)


@transaction.atomic
def set_concurrency(worker: Worker, actor: Actor, *, max_concurrency: int) -> None:
    rows.lock(worker, no_key=False)
    if changes := apply(worker, {"max_concurrency": max_concurrency}):
        worker.save(update_fields=list(changes))
        worker_settings.keep(worker, **changes)
        audit_log.record(actor, "worker.changed", None, url=worker.url, changes=changes)


CHANGE_WORKER = Action(
    "WorkerChanges",
    "fleet.change_worker",
    set_concurrency,
    (replace(CONCURRENCY, required=True),),
)
