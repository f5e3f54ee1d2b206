"""A joined worker's life: it joins, passes a test, sends heartbeats and leaves."""

import math
import threading
from datetime import timedelta
from typing import Any

import msgspec
from django.db import IntegrityError, transaction
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.fleet import load, lookups, probe
from draftline.fleet.drafters import checkpoints, turns
from draftline.fleet.drafters.models import Rollout
from draftline.fleet.heartbeats import Application, DrafterReport, Heartbeat, ReportedTraits, Serves
from draftline.fleet.models import HEARTBEAT_SECONDS, SILENT_AFTER, Pool, Worker
from draftline.fleet.pools import compatibility, learning, pools, worker_keys
from draftline.fleet.pools.join_tokens import hash_of
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import inspection, smoke_test, uptime, worker_settings
from draftline_billing.database import database_now, exclusive_transaction

FORGOTTEN_AFTER = timedelta(minutes=10)
ROLLING_HEARTBEAT_SECONDS = 1  # so that a worker soon learns that it is its turn
_UNTESTED = (Worker.State.LOADING, Worker.State.RESTARTING)
# A test holds one of the few threads that serve pages. A worker that finds none free waits for its next heartbeat.
_TRIALS_AT_ONCE = threading.BoundedSemaphore(4)


def join(pool: Pool, application: Application) -> Worker:
    """Safe to repeat. The worker starts as loading."""
    url, secret_hash = lookups.clean_address(application.url), hash_of(application.secret)
    if len(url) > 200:
        raise DraftlineError("A worker's address has at most 200 characters.", param="url")
    _check_fit(pool, application.serves.model, application.serves.context_length)
    _check_traits(pool, application.serves.traits)
    try:
        with exclusive_transaction("joining"):
            holder = Worker.objects.select_for_update().filter(url=url).first()
            if holder and (holder.secret_hash, holder.pool_id) == (secret_hash, pool.pk):
                return holder
            if holder:
                _check_abandoned(holder)
                if holder.pool_id != pool.pk:  # a crash and a restart do not undo a drain
                    worker_settings.end_drain(holder)
                Worker.objects.filter(pk=holder.pk).delete()
            audit_log.record(f"worker {url}", "worker.joined", None, url=url, pool=pool.name, engine=application.engine)
            worker = Worker(
                pool=pool,
                url=url,
                state=Worker.State.LOADING,
                secret_hash=secret_hash,
                engine=application.engine,
                max_concurrency=application.max_concurrency,
                gpus=application.gpus,
                last_seen_at=database_now(),
            )
            worker_settings.restore(worker)
            worker.save()
            return worker
    except IntegrityError:
        message = "Another worker has this secret or this address, or the pool is gone. Start the worker again."
        raise conflict(message) from None


def worker_of(secret: str) -> Worker:
    return _known(Worker.objects.filter(secret_hash=hash_of(secret)).first())


def hear(worker: Worker, heartbeat: Heartbeat) -> Worker:
    """Returns the worker as it now is. One that is leaving never comes back, even if its heartbeats cross."""
    worker = _known(uptime.record(worker.pk, msgspec.to_builtins(heartbeat.figures)))
    row = Worker.objects.filter(pk=worker.pk)
    if heartbeat.drafter:
        turns.hear(worker, heartbeat.drafter)
    drafter, is_restarting = heartbeat.drafter or DrafterReport(), worker.state == Worker.State.RESTARTING
    if is_restarting and heartbeat.state in ("leaving", "left"):
        turns.give_up_turn(worker)
    if heartbeat.state == "left":
        worker_settings.end_drain(worker)
        row.delete()
        worker.state = Worker.State.LEAVING
        return worker
    if heartbeat.state == "leaving":
        row.update(state=Worker.State.LEAVING)
    elif heartbeat.state == "loading":
        row.filter(state=Worker.State.READY).update(state=Worker.State.LOADING)
    elif is_restarting and drafter.prepared is not None:
        return worker  # it is draining, and its engine is still the old one
    elif worker.state not in _UNTESTED:
        # Staff may have published a longer context since its test. To withdraw it for that would empty the pool.
        problem = probe.as_problem(compatibility.short_context(worker.pool, heartbeat.serves.context_length))
        if problem != worker.problem:
            row.update(problem=problem)
            worker.problem = problem
        _catch_up(worker, heartbeat.serves)
        return worker
    elif _TRIALS_AT_ONCE.acquire(blocking=False):
        try:
            described = _test(worker, heartbeat.serves.model)
            _admit(worker, heartbeat.serves, described, is_back=is_restarting and bool(drafter.failed))
        except ProbeFailed as failure:
            # One that fails even after going back to its former drafter must not keep the turn for ever.
            state = Worker.State.LOADING if drafter.failed else worker.state
            row.filter(state=worker.state).update(problem=str(failure), state=state)
        finally:
            _TRIALS_AT_ONCE.release()
    return _known(row.select_related("pool").first())


def status_of(worker: Worker) -> dict[str, Any]:
    """The answer to a join or a heartbeat."""
    order = turns.order_for(worker)
    is_rolling = order is not None and order.state == Rollout.State.ROLLING
    status = {
        "pool": worker.pool.name,
        "url": worker.url,
        "state": worker.state,
        "enabled": worker.enabled,
        "problem": worker.problem,
        "heartbeat_seconds": ROLLING_HEARTBEAT_SECONDS if is_rolling else HEARTBEAT_SECONDS,
        "drafter": turns.in_json(order),
        "silent_after_seconds": SILENT_AFTER.total_seconds(),
    }
    if not worker.embedded and (keys := worker_keys.to_accept(worker)) is not None:
        status["keys"] = keys
    if worker.state in (Worker.State.LEAVING, Worker.State.RESTARTING):
        status["running"] = load.read().running[worker.url]
    return status


def drafter_chunk(pool: Pool, version_id: int, name: str, index: int) -> bytes:
    """A part of a file of a drafter version that the pool's workers may run."""
    version = turns.servable(pool, version_id)
    content = checkpoints.chunk(version.checkpoint, name, index) if version and version.checkpoint else None
    if content is None:
        raise not_found("This worker's pool has no such drafter file.")
    return content


@transaction.atomic
def forget_silent() -> None:
    """Remove the joined workers that have long been silent. That of `up` stays: its machine may only be asleep."""
    joined = Worker.objects.select_for_update().filter(secret_hash__isnull=False, embedded=False)
    for worker in joined.filter(last_seen_at__lt=database_now() - FORGOTTEN_AFTER):
        worker_settings.end_drain(worker)
        worker.delete()


def _test(worker: Worker, model: str) -> dict[str, Any]:
    if (coming := worker_keys.coming_for(worker)) is not None:
        try:
            return smoke_test.run(worker.url, model, coming)
        except ProbeFailed as failure:
            if not failure.refuses_key:
                raise
    return smoke_test.run(worker.url, model, worker_keys.of(worker))


def _catch_up(worker: Worker, serves: Serves) -> None:
    """Asks a serving worker whether it takes its pool's new key, and what it honours if its record lacks that.

    `worker` keeps its former key, so the answer to this heartbeat still names that, while gateways change over.
    """
    coming = worker_keys.coming_for(worker)
    is_due = worker.state == Worker.State.READY and (coming is not None or worker.honours is None)
    if not (is_due and _TRIALS_AT_ONCE.acquire(blocking=False)):
        return
    try:
        listing = probe.served_models(worker.url, worker_keys.of(worker) if coming is None else coming)
    finally:
        _TRIALS_AT_ONCE.release()
    if serves.model in listing:
        _note_worker_traits(worker, _fields_in(serves.traits) | listing[serves.model])
        if coming is not None:
            worker_keys.note_moved(worker)


def _note_worker_traits(worker: Worker, described: dict[str, Any]) -> None:
    Worker.objects.filter(pk=worker.pk).update(**inspection.worker_traits_in(described))


def _known(worker: Worker | None) -> Worker:
    if worker is None:
        raise DraftlineError("No worker has this secret. Join again.", status=401, code="unknown_worker")
    return worker


def _check_fit(pool: Pool, model: str, context_length: object) -> None:
    if cause := compatibility.wrong_model(pool, [model]):
        raise conflict(cause, code="wrong_model")
    if cause := compatibility.short_context(pool, context_length):
        raise conflict(cause, code="short_context")


def _check_traits(pool: Pool, traits: ReportedTraits) -> None:
    """Now, and not after the model has loaded."""
    with transaction.atomic():
        pools.change(_locked(pool.pk), None, **_fields_in(traits))
        transaction.set_rollback(True)


def _check_abandoned(holder: Worker) -> None:
    if holder.is_silent:
        return
    remedy, headers = "Staff added it by its address: remove it first", {}
    if holder.secret_hash and holder.last_seen_at:
        # It may be this very worker, killed a moment ago. By then we shall know.
        seconds = (holder.last_seen_at + SILENT_AFTER - timezone.now()).total_seconds()
        remedy, headers = "It is sending heartbeats: stop it first", {"retry-after": str(math.ceil(seconds) + 1)}
    raise DraftlineError(
        f"Another worker has the address {holder.url}. {remedy}, or choose another --port or --advertise.",
        status=409,
        code="address_taken",
        param="url",
        headers=headers,
    )


@transaction.atomic
def _admit(worker: Worker, serves: Serves, described: dict[str, Any], *, is_back: bool) -> None:
    """One that `is_back` on the drafter that it was serving with is not held to what staff have promised since."""
    pool = _locked(worker.pool_id)
    if not Worker.objects.filter(pk=worker.pk, state=worker.state).update(state=Worker.State.READY, problem=""):
        return
    actor = f"worker {worker.url}"
    fields: dict[str, Any] = {"served_model": serves.model}
    if worker.max_concurrency:
        fields["worker_concurrency"] = worker.max_concurrency
    if worker.gpus is not None:
        fields["gpus_per_worker"] = worker.gpus
    try:
        # Again, as another worker may have been first since this one joined, and the engine now says its context.
        _check_fit(pool, serves.model, None if is_back else described.get("max_model_len", serves.context_length))
        told = _fields_in(msgspec.convert(described, ReportedTraits)) | _fields_in(serves.traits)
        if _teaches(pool, worker):
            # A pool's `drafter` is its workers' own.
            pools.learn(pool, actor, told, but=["drafter"] if worker.drafter_version_id else [], **fields)
        else:
            pools.change(pool, actor, **fields)
        if not is_back and (cause := compatibility.broken_promise(pool, described)):
            raise ProbeFailed(cause)
        turns.admit(worker, pool, learning.drafter_in(told))
        _note_worker_traits(worker, told | described)
    except msgspec.ValidationError as error:
        raise ProbeFailed(f"Its /v1/models is malformed: {error}") from None
    except DraftlineError as error:
        raise ProbeFailed(error.message) from None


def _locked(pool_id: int) -> Pool:
    if pool := Pool.objects.select_for_update(no_key=True).filter(pk=pool_id).first():
        return pool
    raise conflict("The pool has been deleted.")


def _fields_in(traits: ReportedTraits) -> dict[str, Any]:
    return learning.traits_in(msgspec.to_builtins(traits))


def _teaches(pool: Pool, worker: Worker) -> bool:
    """A pool learns from a worker that is its first or its only one."""
    others = pool.workers.filter(state__in=lookups.SERVING).exclude(pk=worker.pk)
    return not pool.served_model or learning.has_no_traits(pool) or not others.exists()
