"""`draftline admin`'s commands for workers."""

from typing import TYPE_CHECKING, Annotated

import typer

from draftline.cli.actions import Given, options_of
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.pools import NewOrOldPool, OnlyPool
from draftline.cli.tables import table
from draftline.core import startup
from draftline.core.staff_actions import MAX_INTEGER
from draftline.fleet.actions import ADD_WORKER

if TYPE_CHECKING:
    from draftline.fleet.models import Worker

app = typer.Typer()


@app.command()
@options_of(ADD_WORKER.without("url", "pool"))
def add_worker(given: Given, url: str, pool: NewOrOldPool, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Add a server that speaks the worker protocol to a pool."""
    from draftline.fleet import adding

    worker, serves = adding.add_worker(url, pool, None, **given)
    found = worker.problem or f"It serves {', '.join(serves)}."
    facts = {"url": worker.url, "pool": pool, "max_concurrency": worker.max_concurrency}
    report(
        as_json,
        {**facts, "serves": serves, "problem": worker.problem},
        f"Added {worker.url} to the pool {pool}. {found}",
    )


@app.command()
def list_workers(pool: OnlyPool = None, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show each worker's status, load and figures."""
    startup.open_database()
    from draftline.api.workers import WorkerOut
    from draftline.fleet import overview

    workers = overview.of_workers(overview.workers(pool=pool))
    rows = [
        {
            "worker": now.worker.url,
            "pool": now.worker.pool.name,
            "status": now.status,
            "running": now.running_in_words,
            "last seen": now.last_seen_in_words,
            "figures": now.remark or now.figures_in_words,
        }
        for now in workers
    ]
    text = table(rows) or "There are no workers. Start one with `draftline worker --join`, or use add-worker."
    report(as_json, {"workers": WorkerOut(workers, many=True).data}, text)


@app.command()
def drain_worker(
    url: str,
    wait: Annotated[bool, typer.Option("--wait", help="Return once no gateway has a request on it.")] = False,
    timeout_seconds: Annotated[int, typer.Option(min=1, max=MAX_INTEGER, help="When --wait gives up.")] = 3600,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Send a worker no new request, and let those that it has finish."""
    startup.open_database()
    from draftline.fleet import draining, offers

    worker = offers.find_worker(url)
    draining.drain(worker, None)
    if wait:
        draining.wait_until_drained(worker, timeout_seconds=timeout_seconds)
    outcome = "is drained, and can be stopped" if wait else "gets no new request. Add --wait to see its last one end"
    _report(as_json, worker, f"{worker} {outcome}.")


@app.command()
def resume_worker(url: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Send a drained worker requests again."""
    startup.open_database()
    from draftline.fleet import draining, offers, overview

    worker = offers.find_worker(url)
    draining.resume(worker, None)
    _report(as_json, worker, f"Resumed {worker}. It is {overview.of_workers([worker])[0].status}.")


@app.command()
def remove_worker(url: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Take a worker out of its pool."""
    startup.open_database()
    from draftline.fleet import draining, offers

    worker = offers.find_worker(url)
    draining.remove(worker, None)
    joins_again = worker.secret_hash and not worker.embedded
    rest = " If it is still running, it will join again: stop it, or drain it instead." if joins_again else ""
    report(as_json, {"removed": worker.url}, f"Removed {worker} from the pool {worker.pool}.{rest}")


def _report(as_json: bool, worker: "Worker", sentence: str) -> None:
    from draftline.api.workers import WorkerOut
    from draftline.fleet import overview

    report(as_json, WorkerOut(overview.of_workers([worker])[0]).data, sentence)
