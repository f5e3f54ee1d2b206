"""The control plane's side of a joined worker: joining, the smoke test, heartbeats and leaving."""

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
from draftline.fleet.drafters import checkpoints, swaps
from draftline.fleet.drafters.models import Rollout
from draftline.fleet.heartbeats import DrafterReport, Heartbeat, JoinRequest, ReportedTraits, ServedModel
from draftline.fleet.models import HEARTBEAT_SECONDS, SILENT_AFTER, Pool, Worker
from draftline.fleet.pools import compatibility, pools, worker_keys
from draftline.fleet.pools.join_tokens import hash_of
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import controls, inspection, smoke_test, uptime
from draftline_billing.database import database_now, exclusive_transaction

FORGOTTEN_AFTER = timedelta(minutes=10)
ROLLING_HEARTBEAT_SECONDS = 1  # so that a worker soon learns that it is its turn
_UNTESTED = (Worker.State.LOADING, Worker.State.RESTARTING)
# A test holds one of the threads that serve heartbeats. A worker that finds none free waits for its next heartbeat.
TESTS_AT_ONCE = 2
_testing = threading.BoundedSemaphore(TESTS_AT_ONCE)


def join(pool: Pool, request: JoinRequest) -> Worker:
    """Record a worker as loading in a pool. Safe to repeat."""
    url, secret_hash = lookups.clean_address(request.url), hash_of(request.secret)
    if len(url) > 200:
        raise DraftlineError("A worker's address has at most 200 characters.", param="url")
    _check_compatible(pool, request.serves.model, request.serves.context_length)
    _check_traits(pool, request.serves.traits)
    try:
        with exclusive_transaction("joining"):
            holder = Worker.objects.select_for_update().filter(url=url).first()
            if holder and (holder.secret_hash, holder.pool_id) == (secret_hash, pool.pk):
                return holder
            if holder:
                _check_abandoned(holder)
                if holder.pool_id != pool.pk:  # a crash and a restart do not undo a drain
                    controls.end_drain(holder)
                Worker.objects.filter(pk=holder.pk).delete()
            audit_log.record(f"worker {url}", "worker.joined", None, url=url, pool=pool.name, engine=request.engine)
            worker = Worker(
                pool=pool,
                url=url,
                state=Worker.State.LOADING,
                secret_hash=secret_hash,
                engine=request.engine,
                max_concurrency=request.max_concurrency,
                gpus=request.gpus,
                last_seen_at=database_now(),
            )
            controls.restore_settings(worker)
            worker.save()
            return worker
    except IntegrityError:
        message = "Another worker has this secret or this address, or the pool is gone. Start the worker again."
        raise conflict(message) from None


def worker_of(secret: str) -> Worker:
    return _require_worker(Worker.objects.filter(secret_hash=hash_of(secret)).first())


def handle_heartbeat(worker: Worker, heartbeat: Heartbeat) -> Worker:
    """Record a heartbeat, test a worker that has finished loading, and return its updated record.

    A worker that is leaving never comes back, even if its heartbeats arrive out of order.
    """
    worker = _require_worker(uptime.record(worker.pk, msgspec.to_builtins(heartbeat.figures)))
    row = Worker.objects.filter(pk=worker.pk)
    if heartbeat.drafter:
        swaps.handle_report(worker, heartbeat.drafter)
    drafter, is_restarting = heartbeat.drafter or DrafterReport(), worker.state == Worker.State.RESTARTING
    if is_restarting and heartbeat.state in ("leaving", "left"):
        swaps.give_up_turn(worker)
    if heartbeat.state == "left":
        if worker.embedded:  # staff can still drain or resume it while `up` is stopped
            row.update(state=Worker.State.READY)
        else:
            controls.end_drain(worker)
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
        _refresh_key_and_traits(worker, heartbeat.serves)
        return worker
    elif _testing.acquire(blocking=False):
        try:
            model_entry = smoke_test.run(worker, heartbeat.serves.model)
            has_served = worker.embedded or (is_restarting and bool(drafter.failed))
            _admit(worker, heartbeat.serves, model_entry, has_served=has_served)
        except ProbeFailed as failure:
            # One that fails even after going back to its former drafter must not keep the turn for ever.
            state = Worker.State.LOADING if drafter.failed else worker.state
            row.filter(state=worker.state).update(problem=str(failure), state=state)
        finally:
            _testing.release()
    return _require_worker(row.select_related("pool").first())


def status_of(worker: Worker) -> dict[str, Any]:
    """The answer to a join or a heartbeat."""
    assignment = swaps.assignment_for(worker)
    is_rolling = assignment is not None and assignment.state == Rollout.State.ROLLING
    status = {
        "pool": worker.pool.name,
        "url": worker.url,
        "state": worker.state,
        "enabled": worker.enabled,
        "problem": worker.problem,
        "heartbeat_seconds": ROLLING_HEARTBEAT_SECONDS if is_rolling else HEARTBEAT_SECONDS,
        "drafter": swaps.assignment_json(assignment),
        "silent_after_seconds": SILENT_AFTER.total_seconds(),
    }
    if not worker.embedded and (keys := worker_keys.to_accept(worker)) is not None:
        status["keys"] = keys
    if worker.state in (Worker.State.LEAVING, Worker.State.RESTARTING):
        status["running"] = load.read().running[worker.url]
    return status


def drafter_chunk(pool: Pool, version_id: int, name: str, index: int) -> bytes:
    """A part of a file of a drafter version that the pool's workers may run."""
    version = swaps.servable_version(pool, version_id)
    content = checkpoints.chunk(version.checkpoint, name, index) if version and version.checkpoint else None
    if content is None:
        raise not_found("This worker's pool has no such drafter file.")
    return content


@transaction.atomic
def forget_silent() -> None:
    """Remove the joined workers that have long been silent. That of `up` stays: its machine may only be asleep."""
    joined = Worker.objects.select_for_update().filter(secret_hash__isnull=False, embedded=False)
    for worker in joined.filter(last_seen_at__lt=database_now() - FORGOTTEN_AFTER):
        controls.end_drain(worker)
        worker.delete()


def _refresh_key_and_traits(worker: Worker, serves: ServedModel) -> None:
    """Asks a serving worker whether it takes its pool's new key, and what it honours if its record lacks that.

    `worker` keeps its former key, so the answer to this heartbeat still names that, while gateways change over.
    """
    new_key = worker_keys.pending_for(worker)
    is_due = worker.state == Worker.State.READY and (new_key is not None or worker.honours is None)
    if not (is_due and _testing.acquire(blocking=False)):
        return
    try:
        listing = probe.served_models(worker.url, worker_keys.of(worker) if new_key is None else new_key)
    finally:
        _testing.release()
    if serves.model in listing:
        _save_worker_traits(worker, _pool_fields(serves.traits) | listing[serves.model])
        if new_key is not None:
            worker_keys.finish_rotation(worker)


def _save_worker_traits(worker: Worker, model_entry: dict[str, Any]) -> None:
    Worker.objects.filter(pk=worker.pk).update(**inspection.worker_traits_in(model_entry))


def _require_worker(worker: Worker | None) -> Worker:
    if worker is None:
        raise DraftlineError("No worker has this secret. Join again.", status=401, code="unknown_worker")
    return worker


def _check_compatible(pool: Pool, model: str, context_length: object) -> None:
    if cause := compatibility.wrong_model(pool, [model]):
        raise conflict(cause, code="wrong_model")
    if cause := compatibility.short_context(pool, context_length):
        raise conflict(cause, code="short_context")


def _check_traits(pool: Pool, traits: ReportedTraits) -> None:
    """Refuse invalid traits at joining, before the worker spends minutes loading its model."""
    with transaction.atomic():
        locked, reported = _locked(pool.pk), _pool_fields(traits)
        pools.learn_kind(locked, None, reported)
        pools.change(locked, None, **reported)
        transaction.set_rollback(True)


def _check_abandoned(holder: Worker) -> None:
    """Refuse to take over an address unless the worker that holds it has gone silent."""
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
def _admit(worker: Worker, serves: ServedModel, model_entry: dict[str, Any], *, has_served: bool) -> None:
    """Make a tested worker ready, and update its pool from it.

    A worker `has_served` if it has returned to its former drafter, or is `up`'s own after a restart. It is then not
    checked against the context length and the traits that staff have published since.
    """
    pool = _locked(worker.pool_id)
    row = Worker.objects.filter(pk=worker.pk, state=worker.state)
    if not row.update(problem=""):  # this locks it
        return
    actor = f"worker {worker.url}"
    fields: dict[str, Any] = {"served_model": serves.model}
    if worker.max_concurrency:
        fields["worker_concurrency"] = worker.max_concurrency
    if worker.gpus is not None:
        fields["gpus_per_worker"] = worker.gpus
    try:
        # Again, as another worker may have been first since this one joined, and the engine now says its context.
        _check_compatible(
            pool, serves.model, None if has_served else model_entry.get("max_model_len", serves.context_length)
        )
        reported = _pool_fields(msgspec.convert(model_entry, ReportedTraits)) | _pool_fields(serves.traits)
        others = pool.workers.filter(state__in=lookups.SERVING).exclude(pk=worker.pk)
        if pools.learns_from(pool, is_only_worker=not others.exists()):
            # A pool's `drafter` is its workers' own.
            pools.learn_traits(pool, actor, reported, but=["drafter"] if worker.drafter_version_id else [], **fields)
        else:
            pools.change(pool, actor, **fields)
            pools.drop_learnt_image_support(pool, actor, reported)
        if cause := compatibility.wrong_traits(pool, reported, has_served=has_served):
            raise ProbeFailed(cause)
        if not has_served and (cause := compatibility.broken_promise(pool, model_entry)):
            raise ProbeFailed(cause)
        row.update(state=Worker.State.READY)
        swaps.admit(worker, pool, pools.reported_drafter(reported))
        _save_worker_traits(worker, reported | model_entry)
    except msgspec.ValidationError as error:
        raise ProbeFailed(f"Its /v1/models is malformed: {error}") from None
    except DraftlineError as error:
        raise ProbeFailed(error.message) from None


def _locked(pool_id: int) -> Pool:
    if pool := Pool.objects.select_for_update(no_key=True).filter(pk=pool_id).first():
        return pool
    raise conflict("The pool has been deleted.")


def _pool_fields(traits: ReportedTraits) -> dict[str, Any]:
    return pools.reported_traits(msgspec.to_builtins(traits))
