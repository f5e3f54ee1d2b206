"""`draftline admin`'s commands for workers."""

from typing import Annotated

import typer

from draftline.core.commands import Given, Result, command, table
from draftline.core.staff_actions import MAX_INTEGER
from draftline.fleet import lookups, overview
from draftline.fleet.models import Worker
from draftline.fleet.pools.commands import NewOrOldPool, OnlyPool
from draftline.fleet.workers import adding, controls
from draftline.fleet.workers.adding import ADD_WORKER
from draftline.fleet.workers.api import WorkerOut

app = typer.Typer()


@command(app, ADD_WORKER.without("url", "pool"))
def add_worker(given: Given, url: str, pool: NewOrOldPool) -> Result:
    """Add a server that speaks the worker protocol to a pool."""
    worker, serves = adding.add_worker(url, pool, None, **given)
    found = worker.problem or f"It serves {', '.join(serves)}."
    facts = {"url": worker.url, "pool": pool, "max_concurrency": worker.max_concurrency}
    return Result(
        {**facts, "serves": serves, "problem": worker.problem}, f"Added {worker.url} to the pool {pool}. {found}"
    )


@command(app)
def list_workers(pool: OnlyPool = None) -> Result:
    """Show each worker's status, load and figures."""
    workers = overview.of_workers(overview.workers(pool=pool))
    rows = [
        {
            "worker": each.worker.url,
            "pool": each.worker.pool.name,
            "status": each.status,
            "running": each.load_summary,
            "last seen": each.last_seen_ago,
            "figures": each.remark or each.figures_summary,
        }
        for each in workers
    ]
    text = table(rows) or "There are no workers. Start one with `draftline worker --join`, or use add-worker."
    return Result({"workers": WorkerOut(workers, many=True).data}, text)


@command(app)
def drain_worker(
    url: str,
    wait: Annotated[bool, typer.Option("--wait", help="Return once no gateway has a request on it.")] = False,
    timeout_seconds: Annotated[int, typer.Option(min=1, max=MAX_INTEGER, help="When --wait gives up.")] = 3600,
) -> Result:
    """Send a worker no new request, and let those that it has finish."""
    worker = lookups.find_worker(url)
    controls.drain(worker, None)
    if wait:
        controls.wait_until_drained(worker, timeout_seconds=timeout_seconds)
    outcome = "is drained, and can be stopped" if wait else "gets no new request. Add --wait to see its last one end"
    return _result(worker, f"{worker} {outcome}.")


@command(app)
def resume_worker(url: str) -> Result:
    """Send a drained worker requests again."""
    worker = lookups.find_worker(url)
    controls.resume(worker, None)
    return _result(worker, f"Resumed {worker}. It is {overview.of_workers([worker])[0].status}.")


@command(app)
def remove_worker(url: str) -> Result:
    """Take a worker out of its pool."""
    worker = lookups.find_worker(url)
    controls.remove(worker, None)
    rest = " If it is still running, it will join again: stop it, or drain it instead." if worker.has_joined else ""
    return Result({"removed": worker.url}, f"Removed {worker} from the pool {worker.pool}.{rest}")


def _result(worker: Worker, sentence: str) -> Result:
    return Result(WorkerOut(overview.of_workers([worker])[0]).data, sentence)
