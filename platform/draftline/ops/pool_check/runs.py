"""Creating and running pool checks. The command runs its own at once, and the jobs run those that staff queue."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing
from datetime import timedelta
from typing import Any, Literal

import msgspec
from django.db import connection
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import json_codec
from draftline.core.errors import DraftlineError, conflict
from draftline.fleet import load, lookups, probe, traits
from draftline.fleet.models import Pool, PoolCheck, Worker
from draftline.fleet.pools import worker_keys
from draftline.ops.pool_check import levels, tool_calls
from draftline.ops.pool_check.levels import Conversation
from draftline.ops.pool_check.report import (
    MOST_CONCURRENCY,
    CheckOptions,
    CheckReport,
    Level,
    ToolCallResults,
    recommend,
)
from draftline.ops.pool_check.timed_client import TimedClient
from draftline.protocol.worker.client import WorkerClient
from draftline.protocol.worker.upstream import Upstream
from draftline_billing.database import exclusive_transaction

PERMISSION = "fleet.change_pool"  # to start a check
LONGEST_RUN = timedelta(minutes=30)
_UNKNOWN_SLOTS = 64

Show = Callable[[str], object]


def create(pool: Pool, actor: Actor, options: dict[str, Any], *, starts_now: bool = False) -> PoolCheck:
    """Record a check, unless the pool has one open. `options` are fields of `CheckOptions`."""
    pool.require_generation("A pool check")
    plan = json_codec.convert(options, CheckOptions, "")
    _worker_for(pool, plan)
    with exclusive_transaction("pool checks"):
        _end_abandoned()
        if (other := pool.checks.filter(ended_at=None).first()) and (other.started_at or not starts_now):
            raise conflict(f"A check of {pool} is already {other.state}, and two would spoil each other. Wait for it.")
        pool.checks.filter(ended_at=None).delete()  # it waits for jobs that may not be running
        audit_log.record(actor, "pool.check_asked", None, name=pool.name)
        return pool.checks.create(plan=msgspec.to_builtins(plan), started_at=timezone.now() if starts_now else None)


def run_next() -> None:
    """Run the oldest queued check, if none is running."""
    if not PoolCheck.objects.filter(ended_at=None).exists():
        return
    with exclusive_transaction("pool checks"):
        _end_abandoned()
        check = PoolCheck.objects.filter(ended_at=None).order_by("pk").first()  # one at a time
        if check is None or check.started_at:
            return
        PoolCheck.objects.filter(pk=check.pk).update(started_at=timezone.now())
    run(check)


def run(check: PoolCheck, prompts: Sequence[Conversation] = (), show: Show = lambda _: None) -> None:
    """Run a check, and store its report or its failure, even if it is interrupted."""
    check.failure = "It was stopped."
    try:
        report = _report(check.pool, msgspec.convert(check.plan, CheckOptions), prompts or levels.PROMPTS, show)
        check.report, check.failure = msgspec.to_builtins(report), ""
    except DraftlineError as error:
        check.failure = error.message[:500]
    except TimeoutError:
        check.failure = f"It took over {LONGEST_RUN.seconds // 60} minutes. Ask for fewer levels, rounds or tokens."
    finally:
        check.ended_at = timezone.now()
        PoolCheck.objects.filter(pk=check.pk).update(
            report=check.report, failure=check.failure, ended_at=check.ended_at
        )


def report_of(check: PoolCheck) -> CheckReport | None:
    return msgspec.convert(check.report, CheckReport | None)


def _report(pool: Pool, plan: CheckOptions, prompts: Sequence[Conversation], show: Show) -> CheckReport:
    worker, notes = _worker_for(pool, plan), []
    key = worker_keys.of(worker)
    if not (served := probe.served_models(worker.url, key)):
        raise DraftlineError(str(served.failure))
    model = pool.served_model or next(iter(served))
    upstream = Upstream(worker.url, pool.name, model, 0, pool.silence_seconds, "", key)
    hour_cost_nanos = pool.gpu_hour_cost_nanos * (pool.gpus_per_worker if worker.gpus is None else worker.gpus)
    honoured = pool.supported_parameters or traits.USUAL_PARAMETERS
    needs: dict[Literal["auto", "required"], str] = {"required": "tool_choice", "auto": "tools"}
    choices = [choice for choice, needed in needs.items() if needed in honoured and plan.tool_calls]
    concurrencies = sorted(set(plan.concurrency)) or _doublings(worker.max_concurrency or _UNKNOWN_SLOTS)
    was_busy = load.read().running[worker.url]

    async def measure() -> tuple[list[ToolCallResults], list[Level]]:
        workers = WorkerClient(lambda upstream: asyncio.to_thread(_current_keys, upstream))
        async with aclosing(workers), asyncio.timeout(LONGEST_RUN.total_seconds()):
            client, calls, measured = TimedClient(workers, upstream, pool), [], list[Level]()
            await client.ask(prompts[0], 4)  # an engine's first request can be far slower
            for choice in choices:
                show(f"Asking for {plan.tool_calls} tool calls, with tool_choice {choice}")
                calls.append(await tool_calls.measure(client, choice, plan.tool_calls))
            for concurrency in concurrencies:
                show(f"Timing {concurrency} at once")
                measured.append(await levels.measure(client, concurrency, plan, prompts, hour_cost_nanos))
                if measured[-1].objection and not plan.concurrency:
                    break
            return calls, measured

    calls, measured = asyncio.run(measure())
    faults = [
        f"With tool_choice {each.tool_choice}, {each.valid} of {each.asked} calls were valid."
        for each in calls
        if each.share < plan.min_valid
    ]
    if (recommended := recommend(measured)) is None:
        faults.append(f"Even {measured[0].concurrency} at once would not do. {measured[0].objection}")
    elif recommended.concurrency == concurrencies[-1]:
        notes.append("It was still gaining at the highest level that was tried, so it may take more.")
    if was_busy or load.read().running[worker.url]:
        notes.append("The worker was serving customers too, so it can do more than these figures say.")
    if not hour_cost_nanos:
        notes.append("No cost is shown, as the pool has no cost of a GPU-hour, or the worker no GPU.")
    return CheckReport(
        worker=worker.url, calls=calls, levels=measured, recommended=recommended, faults=faults, notes=notes
    )


def _worker_for(pool: Pool, plan: CheckOptions) -> Worker:
    """The worker that the plan names, even if it is drained, or else the least busy that is ready."""
    if plan.worker:
        if (worker := lookups.find_worker(plan.worker)).pool != pool:
            raise DraftlineError(f"{worker} is in the pool {worker.pool}, not in {pool}.", param="worker")
        return worker
    now = load.read()
    if ready := [worker for worker in pool.workers.order_by("pk") if now.status(worker) == "ready"]:
        return min(ready, key=lambda worker: now.running[worker.url])
    raise DraftlineError(f"The pool {pool} has no worker that is ready. Start one, and wait for it to load.")


def _doublings(slots: int) -> list[int]:
    slots = min(slots, MOST_CONCURRENCY)
    return sorted({*(2**power for power in range(slots.bit_length())), slots})


def _end_abandoned() -> None:
    now = timezone.now()
    abandoned = PoolCheck.objects.filter(ended_at=None, started_at__lt=now - LONGEST_RUN - timedelta(minutes=1))
    abandoned.update(ended_at=now, failure="The process that ran it stopped.")


def _current_keys(upstream: Upstream) -> list[str]:
    with closing(connection):  # this thread's
        return worker_keys.at(upstream.url, upstream.pool)
