"""Staff's controls over a worker: draining, resuming, limiting and removing it.

A drain and a limit are also saved as `WorkerSettings`, so that they hold when the worker starts again.
"""

import time
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.core.rows import apply
from draftline.core.staff_actions import Action
from draftline.fleet import load
from draftline.fleet.models import Worker, WorkerSettings
from draftline.fleet.workers.adding import CONCURRENCY

_POLL_SECONDS = 0.25


def drain(worker: Worker, actor: Actor) -> None:
    """Send a worker no new request. Those that it has run to their end."""
    _set_enabled(worker, actor, enabled=False)


def resume(worker: Worker, actor: Actor) -> None:
    _set_enabled(worker, actor, enabled=True)


@transaction.atomic
def remove(worker: Worker, actor: Actor) -> None:
    audit_log.record(actor, "worker.removed", None, url=worker.url, pool=worker.pool.name)
    WorkerSettings.objects.filter(**_settings_key(worker)).delete()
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
def _set_enabled(worker: Worker, actor: Actor, *, enabled: bool) -> None:
    rows.lock(worker, no_key=False)
    if worker.enabled != enabled:
        worker.enabled, worker.drained_at = enabled, None if enabled else timezone.now()
        worker.save(update_fields=["enabled", "drained_at"])
        _save_settings(worker, enabled=enabled)
        action = "worker.resumed" if enabled else "worker.drained"
        audit_log.record(actor, action, None, url=worker.url, pool=worker.pool.name)


@transaction.atomic
def set_concurrency(worker: Worker, actor: Actor, *, max_concurrency: int) -> None:
    rows.lock(worker, no_key=False)
    if changes := apply(worker, {"max_concurrency": max_concurrency}):
        worker.save(update_fields=list(changes))
        _save_settings(worker, **changes)
        audit_log.record(actor, "worker.changed", None, url=worker.url, changes=changes)


def _save_settings(worker: Worker, **values: Any) -> None:
    """Save settings for the worker's next start. The caller holds the worker's lock."""
    kept, _ = WorkerSettings.objects.get_or_create(**_settings_key(worker))
    kept.values |= values
    kept.save(update_fields=["values"])


def restore_settings(worker: Worker) -> None:
    """Put the kept settings on a new record, which the caller then saves."""
    if kept := WorkerSettings.objects.filter(**_settings_key(worker)).first():
        vars(worker).update(kept.values)


def end_drain(worker: Worker) -> None:
    """End the drain of a worker that has gone, so that it serves when it joins again. That of `up` stays drained."""
    if not (worker.enabled or worker.embedded):
        _save_settings(worker, enabled=True)


def _settings_key(worker: Worker) -> dict[str, Any]:
    return {"pool_id": worker.pool_id, "url": "" if worker.embedded else worker.url}


CHANGE_WORKER = Action("WorkerChanges", "fleet.change_worker", set_concurrency, (replace(CONCURRENCY, required=True),))
