"""`draftline admin`'s commands for tuning a pool's drafter on kept traffic."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from draftline.cli import progress
from draftline.cli.actions import Given, options_of
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.pins import PoolName
from draftline.cli.pools import OnlyPool
from draftline.cli.tables import table
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.traffic.actions import START_TUNING

if TYPE_CHECKING:
    from draftline.traffic.models import Tuning

_POLL_SECONDS = 0.5
_UNCLAIMED = "a process that runs `draftline jobs --queue tuning` will take it"

app = typer.Typer()


@app.command()
@options_of(START_TUNING)
def tune(
    given: Given,
    pool: PoolName,
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Tune a pool's drafter on the traffic that it may learn from, and judge the result."""
    from draftline.api.tunings import TuningOut
    from draftline.fleet import offers

    sources = {name: _absolute(given[name]) for name in ("target", "own_drafter") if name in given}
    tuning = START_TUNING.run(None, offers.find_pool(pool), **given | sources)
    text = f"Job {tuning.pk} is queued: {_UNCLAIMED}. list-tunings shows its progress."
    if wait:
        tuning = _wait_for(tuning)
        if tuning.version is None:
            raise DraftlineError(f"Job {tuning.pk} {tuning.state}. {tuning.note}")
        is_offered = tuning.version.status == tuning.version.Status.OFFERED
        text = tuning.note + (
            f" Next: draftline admin roll-out {tuning.version.number} --pool {pool}" if is_offered else ""
        )
    report(as_json, dict(TuningOut(tuning).data), text)


@app.command()
def list_tunings(pool: OnlyPool = None, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show the latest tuning jobs."""
    startup.open_database()
    from draftline.api.tunings import TuningOut
    from draftline.traffic import tunings

    listed = list(tunings.listed(pool)[:50])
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
    report(
        as_json, {"tunings": TuningOut(listed, many=True).data}, table(rows) or "There are none. Start one with tune."
    )


@app.command()
def cancel_tuning(
    job: Annotated[int, typer.Argument(metavar="ID")], data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Stop a tuning job, and delete its copy of the text."""
    startup.open_database()
    from draftline.api.tunings import TuningOut
    from draftline.traffic import tunings

    report(as_json, dict(TuningOut(tunings.cancel(tunings.find(job), None)).data), f"Job {job} is cancelled.")


@app.command()
def export_traffic(
    pool: PoolName,
    out: Annotated[Path, typer.Option(help="A new .jsonl file.")],
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Write the traffic that a pool may learn from, as the `speculators` project reads it."""
    startup.open_database()
    from draftline.fleet import offers
    from draftline.traffic import exports

    found, count = offers.find_pool(pool), 0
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
    report(as_json, {"conversations": count, "out": str(out), "private_to": private_to}, text)


def _absolute(source: str) -> str:
    """The job runs in another folder."""
    return str(Path(source).absolute()) if source and Path(source).is_dir() else source


def _wait_for(tuning: "Tuning") -> "Tuning":
    from draftline.traffic import tunings

    with progress.showing() as show:
        while (tuning := tunings.find(tuning.pk)).state in tuning.OPEN:
            show(tuning.doing or "Queued", tuning.share, tuning.note if tuning.doing else _UNCLAIMED)
            time.sleep(_POLL_SECONDS)
    return tuning
