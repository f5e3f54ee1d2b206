"""Health probes for workers added by address, which send no heartbeat."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from draftline.core.errors import DraftlineError
from draftline.fleet import lookups, probe
from draftline.fleet.models import Worker
from draftline.fleet.pools import compatibility, pools, worker_keys
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import cache_test, figures, inspection, kind_test, uptime
from draftline.fleet.workers.figures import Reading
from draftline.fleet.workers.inspection import Inspection
from draftline.protocol.types import GENERATION

PROBES_AT_ONCE = 100
# A server may be restarted with other flags between two probes. One that failed is tested sooner, to let it back.
CACHE_TEST_AFTER, FAILED_CACHE_TEST_AFTER = timedelta(hours=1), timedelta(minutes=2)
_TESTING = "fleet:cache-test:"
_LAST_READINGS = "fleet:readings"  # losing them costs one round's speed figures


class _ProbeResult(NamedTuple):
    inspected: Inspection
    at: float
    took_new_key: bool


def probe_workers() -> None:
    """Probe every worker that was added by address, and update its record."""
    added = Worker.objects.filter(secret_hash=None).select_related("pool")
    added = added.prefetch_related("pool__offered_models", "pool__twin_of__offered_models", "pool__workers")
    if not (workers := list(added)):
        return
    last, readings = cache.get(_LAST_READINGS, {}), dict[int, Reading]()
    # A slow test outlasts a round. It has one job at a time, and if it does not finish it waits before the next.
    pause = FAILED_CACHE_TEST_AFTER.total_seconds()
    due = {worker for worker in workers if _is_cache_test_due(worker)}
    tested = {worker for worker in due if cache.add(f"{_TESTING}{worker.pk}", True, pause)}
    for worker, outcome in zip(workers, asyncio.run(_probe_all(workers, tested)), strict=True):
        if worker in tested and (isinstance(outcome, ProbeFailed) or not outcome.inspected.has_timed_out):
            cache.delete(f"{_TESTING}{worker.pk}")
        row = Worker.objects.filter(pk=worker.pk)
        if isinstance(outcome, ProbeFailed):
            row.update(problem=str(outcome), is_down=True, figures={}, cache_tested_at=None)
            continue
        inspected, reading = outcome.inspected, figures.read(outcome.inspected.metrics, outcome.at, last.get(worker.pk))
        if not uptime.record(worker.pk, reading.figures):
            continue
        readings[worker.pk] = reading
        if outcome.took_new_key:
            worker_keys.finish_rotation(worker)
        found = inspected.worker_fields(worker.pool.served_model) if inspected.listing or inspected.is_complete else {}
        if found.get("drafts") is None and inspected.was_slow:
            found.pop("drafts", None)
        if inspected.listing:
            found["drafter"] = pools.reported_drafter(inspected.listing.get(worker.pool.served_model, {}))
            _learn_traits(worker, inspected.listing)
        problem, is_held = _diagnose(worker, inspected)
        if worker in due - tested and worker.state == Worker.State.LOADING and worker.pool.keeps_caches_apart:
            continue  # it waits for its test
        # Some servers have no list of models. One that has lost its list is gone, and something else is answering.
        has_lost_list = worker.has_listed and not inspected.listing
        found |= {
            "is_down": has_lost_list or bool(inspected.failure and (inspected.failure.status or 0) >= 500),
            "problem": probe.as_problem(problem),
            "state": Worker.State.LOADING if is_held else Worker.State.READY,
        }
        if changes := {name: value for name, value in found.items() if getattr(worker, name) != value}:
            # A verdict on a pool that has changed hands meanwhile is left to the next round.
            pool = worker.pool
            row.filter(pool__dedicated_to=pool.dedicated_to_id, pool__share_cache=pool.share_cache).update(**changes)
    cache.set(_LAST_READINGS, readings, uptime.LONGEST_GAP.total_seconds())


def _diagnose(worker: Worker, inspected: Inspection) -> tuple[str, bool]:
    """A worker's problem, and whether to hold traffic back from it."""
    if inspected.failure and inspected.failure.refuses_key:
        return str(inspected.failure), True
    leaks_prompts = worker.leaks_prompts if inspected.leaks_prompts is None else inspected.leaks_prompts
    if cause := compatibility.shared_cache(worker.pool, leaks_prompts):
        return cause, True
    problem, is_held = _diagnose_model(worker, inspected.listing) if inspected.listing else ("", False)
    if inspected.failure and not is_held:  # a slow answer says nothing of what it serves
        is_untested = worker.state == Worker.State.LOADING and not inspected.suffices_for(worker.pool)
        return problem or str(inspected.failure), is_untested
    return problem, is_held and not worker.embedded  # `draftline up` vouches for the model of the server that it fronts


def _diagnose_model(worker: Worker, listing: probe.ModelListing) -> tuple[str, bool]:
    pool, was_held = worker.pool, worker.state == Worker.State.LOADING
    if cause := compatibility.wrong_model(pool, listing):
        return cause, True
    if cause := compatibility.unnamed_model(pool, listing):  # some servers answer to any name
        return cause, False
    names = [pool.served_model] if pool.served_model else list(compatibility.models_of(pool))
    for name in names:
        entry = listing[name]
        if cause := compatibility.wrong_traits(pool, entry) or compatibility.broken_promise(pool, entry):
            return cause, True
        if cause := compatibility.short_context(pool, entry.get("max_model_len")):
            # One that has been serving stays, or publishing a longer context would empty the pool.
            return cause, was_held or worker.last_seen_at is None
    return "", False


def _learn_traits(worker: Worker, listing: probe.ModelListing) -> None:
    """Update the pool's traits from this worker, if the pool learns from it."""
    pool, served_model = worker.pool, worker.pool.served_model
    if served_model not in listing or not pools.learns_from(pool, is_only_worker=len(pool.workers.all()) == 1):
        return
    reported = pools.reported_traits(listing[served_model])
    if compatibility.wrong_kind(pool, reported):  # a passing fault must not change what callers rely on
        return
    if any(getattr(pool, name) != value for name, value in pools.traits_to_learn(pool, reported).items()):
        with suppress(DraftlineError), transaction.atomic():  # malformed traits must not end the round
            if (fresh := lookups.find_pool(pool.name)).served_model == served_model:
                pools.learn_traits(fresh, None, reported)
                vars(pool).update({name: getattr(fresh, name) for name in pools.traits_to_learn(pool, reported)})


def _is_cache_test_due(worker: Worker) -> bool:
    if worker.cache_tested_at is None:
        return True
    wait = FAILED_CACHE_TEST_AFTER if worker.leaks_prompts else CACHE_TEST_AFTER
    return worker.pool.keeps_caches_apart and worker.cache_tested_at < timezone.now() - wait


async def _probe_all(workers: list[Worker], tested: set[Worker]) -> list[_ProbeResult | ProbeFailed]:
    slots = asyncio.Semaphore(PROBES_AT_ONCE)  # a probe's time starts with its turn

    async def ask(worker: Worker) -> _ProbeResult | ProbeFailed:
        async with slots:
            try:
                return await _probe(worker, tests_cache=worker in tested)
            except ProbeFailed as failure:
                return failure

    return await asyncio.gather(*map(ask, workers))


async def _probe(worker: Worker, *, tests_cache: bool) -> _ProbeResult:
    key, new_key = worker_keys.of(worker), worker_keys.pending_for(worker)
    model, context_length = compatibility.asked_for(worker.pool)
    took_new_key = False
    if new_key is not None:
        failure = await _failure_to_answer(worker.url, new_key, model, worker.pool.kind)
        took_new_key = failure is None
        if not (failure and failure.refuses_key):  # one that is only busy may have dropped its former key
            key = new_key
    async with probe.new_session(key) as session:
        try:
            await probe.fetch(session, f"{worker.url}/health")
        except ProbeFailed as failure:
            # Another company's endpoint need not have the route, or allow it.
            if not 400 <= (failure.status or 0) < 500:
                raise
        inspected = await inspection.inspect(
            session,
            worker.url,
            model,
            context_length,
            tests_cache,
            kind=worker.pool.kind,
            sees=bool(worker.pool.image_tokens),
        )
    return _ProbeResult(inspected, time.time(), took_new_key)


async def _failure_to_answer(address: str, key: str, model: str, kind: str) -> ProbeFailed | None:
    """Try a key with a short call, and return the failure, if any. Some servers list their models to any key."""
    async with probe.new_session(key) as session:
        try:
            model = model or next(iter(await probe.list_models(session, address)), "")
            if kind == GENERATION:
                await cache_test.complete(session, address, model, "Hello", probe.TIMEOUT_SECONDS)
            else:
                await kind_test.call(session, address, model, kind, "Hello", probe.TIMEOUT_SECONDS)
        except ProbeFailed as failure:
            return failure
    return None
