"""`draftline admin`'s commands for tuning a pool's drafter on kept traffic."""

import time
from pathlib import Path
from typing import Annotated

import typer

from draftline.catalogue.commands import PoolName
from draftline.core import progress
from draftline.core.commands import Given, Result, command, table
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.pools.commands import OnlyPool
from draftline.tuning import exports, jobs
from draftline.tuning.api import TuningOut
from draftline.tuning.jobs import START_TUNING
from draftline.tuning.models import Tuning

app = typer.Typer()

_POLL_SECONDS = 0.5
_UNCLAIMED = "a process that runs `draftline jobs --queue tuning` will take it"


@command(app, START_TUNING)
def tune(
    given: Given,
    pool: PoolName,
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
) -> Result:
    """Tune a pool's drafter on the traffic that it may learn from, and judge the result."""
    sources = {name: _absolute(given[name]) for name in ("target", "own_drafter") if name in given}
    tuning = START_TUNING.run(None, lookups.find_pool(pool), **given | sources)
    text = f"Job {tuning.pk} is queued: {_UNCLAIMED}. list-tunings shows its progress."
    if wait:
        tuning = _wait_for(tuning)
        if tuning.version is None:
            raise DraftlineError(f"Job {tuning.pk} {tuning.state}. {tuning.note}")
        is_offered = tuning.version.status == tuning.version.Status.OFFERED
        text = tuning.note + (
            f" Next: draftline admin roll-out {tuning.version.number} --pool {pool}" if is_offered else ""
        )
    return Result(dict(TuningOut(tuning).data), text)


@command(app)
def list_tunings(pool: OnlyPool = None) -> Result:
    """Show the latest tuning jobs."""
    listed = list(jobs.listed(pool)[:50])
    rows = [
        {
            "id": each.pk,
            "pool": each.pool,
            "state": each.state,
            "progress": f"{each.doing} {each.share:.0%}" if each.state == each.State.RUNNING else "",
            "note": each.note,
        }
        for each in listed
    ]
    return Result({"tunings": TuningOut(listed, many=True).data}, table(rows) or "There are none. Start one with tune.")


@command(app)
def cancel_tuning(job: Annotated[int, typer.Argument(metavar="ID")]) -> Result:
    """Stop a tuning job, and delete its copy of the text."""
    return Result(dict(TuningOut(jobs.cancel(jobs.find(job), None)).data), f"Job {job} is cancelled.")


@command(app)
def export_traffic(pool: PoolName, out: Annotated[Path, typer.Option(help="A new .jsonl file.")]) -> Result:
    """Write the traffic that a pool may learn from, as the `speculators` project reads it."""
    found, count = lookups.find_pool(pool), 0
    try:
        out.touch(mode=0o600, exist_ok=False)
        with out.open("wb") as file:
            for line in exports.for_pool(found, None):
                file.write(line)
                count += 1
    except OSError as error:
        raise DraftlineError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    text = f"Wrote {count:,} conversations to {out}. Their owners cannot delete this copy: delete it after training."
    private_to = found.dedicated_to.slug if found.dedicated_to else None
    text += f" Add the drafter with --private-to {private_to}." if private_to else ""
    return Result({"conversations": count, "out": str(out), "private_to": private_to}, text)


def _absolute(source: str) -> str:
    """A folder's absolute path, as the job runs in another folder. A Hub id is left as it is."""
    return str(Path(source).absolute()) if source and Path(source).is_dir() else source


def _wait_for(tuning: Tuning) -> Tuning:
    with progress.showing() as show:
        while (tuning := jobs.find(tuning.pk)).state in tuning.OPEN:
            show(tuning.doing or "Queued", tuning.share, tuning.note if tuning.doing else _UNCLAIMED)
            time.sleep(_POLL_SECONDS)
    return tuning
