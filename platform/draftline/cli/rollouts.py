"""`draftline admin`'s commands for drafter versions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.pools import OnlyPool
from draftline.cli.tables import table
from draftline.core import startup
from draftline.core.staff_actions import MAX_INTEGER

if TYPE_CHECKING:
    from draftline.drafters.models import DrafterVersion, Rollout
    from draftline.drafters.progress import Progress

app = typer.Typer()

PoolName = Annotated[str, typer.Option("--pool", help="The pool. That of `draftline up` is local-MODEL.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return once every worker has it, or fail if it halts.")]
Timeout = Annotated[int, typer.Option(min=1, max=MAX_INTEGER, help="When --wait gives up. The roll-out goes on.")]


@app.command()
def list_drafters(pool: OnlyPool = None, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show each pool's drafter versions, its roll-out, and which drafter each worker has."""
    startup.open_database()
    from draftline.api.drafters import ProgressOut, VersionOut
    from draftline.drafters import progress, versions
    from draftline.fleet import offers
    from draftline.fleet.models import Pool

    data, parts = [], []
    for each in Pool.objects.order_by("name") if pool is None else [offers.find_pool(pool)]:
        now, listed = progress.of(each), list(versions.listed(each))
        data.append({**ProgressOut(now).data, "versions": VersionOut(listed, many=True).data})
        parts += [now.in_words, table([_row_of(version, now) for version in listed]), _workers_of(now)]
    report(as_json, {"pools": data}, "\n\n".join(filter(None, parts)) or "There are no pools. Make one with add-pool.")


@app.command()
def add_drafter(
    source: Annotated[str, typer.Argument(metavar="FOLDER_OR_HUB_ID", help="A Hub id may end in @COMMIT.")],
    pool: PoolName,
    private_to: Annotated[
        str | None, typer.Option(metavar="ORG", help="The organisation whose text it learnt from.")
    ] = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Add a drafter that was made elsewhere to a pool, as an unjudged version."""
    startup.open_database()
    from draftline.accounts import organisations
    from draftline.api.drafters import VersionOut
    from draftline.drafters import versions
    from draftline.fleet import offers

    found, owner = offers.find_pool(pool), None if private_to is None else organisations.find(private_to)
    # A misspelt folder can look like a Hub id, but its parent is then here.
    if versions.is_hub_id(source) and not Path(source).parent.is_dir():
        version, origin = versions.add_from_hub(found, source, None, private_to=owner), f"{source} on the Hub"
    else:
        version, origin = versions.add_version(found, Path(source), None, judgement=None, private_to=owner), source
    command = f"draftline admin roll-out {version.number} --pool {found} --unjudged"
    report(as_json, VersionOut(version).data, f"Added {version}, from {origin}. To serve it, run: {command}")


@app.command()
def roll_out(
    version: Annotated[int, typer.Argument(min=1, max=MAX_INTEGER, help="Its number within the pool.")],
    pool: PoolName,
    unjudged: Annotated[bool, typer.Option("--unjudged", help="Even if it has not been judged.")] = False,
    wait: Wait = False,
    timeout_seconds: Timeout = 86_400,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Have a pool's workers take a drafter version, one at a time."""
    startup.open_database()
    from draftline.drafters import rollouts, versions
    from draftline.fleet import offers

    found = offers.find_pool(pool)
    rollout = rollouts.roll_out(found, versions.find(found, version), None, unjudged=unjudged)
    _report(as_json, rollout, timeout_seconds if wait else None)


@app.command()
def roll_back(
    pool: PoolName,
    wait: Wait = False,
    timeout_seconds: Timeout = 86_400,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Have a pool's workers go back to the drafter that served before."""
    startup.open_database()
    from draftline.drafters import rollouts
    from draftline.fleet import offers

    _report(as_json, rollouts.roll_back(offers.find_pool(pool), None), timeout_seconds if wait else None)


def _report(as_json: bool, rollout: "Rollout", wait_seconds: int | None) -> None:
    from draftline.api.drafters import ProgressOut
    from draftline.drafters import progress

    said = ""

    def show(now: "Progress") -> None:
        nonlocal said
        if not as_json and now.rollout and now.rollout.state == "rolling" and now.in_words != said:
            print(said := now.in_words, flush=True)

    now = progress.wait(rollout, timeout_seconds=wait_seconds, show=show) if wait_seconds else progress.of(rollout.pool)
    report(as_json, ProgressOut(now).data, f"{now.in_words}\n{_workers_of(now)}".strip())


def _row_of(version: "DrafterVersion", now: "Progress") -> dict[str, object]:
    judgement = version.judgement
    return {
        "version": version.number,
        "status": f"{version.status}, current" if version == now.current else version.status,
        "speed-up": judgement and judgement.in_words,
        "against": judgement and (judgement.against or "own"),
        "acceptance": judgement and f"{judgement.acceptance_length:.2f}",
        "private to": version.private_to and version.private_to.slug,
        "added": f"{version.created_at:%Y-%m-%d %H:%M}",
        "note": judgement.objection if judgement else version.hub_id,
    }


def _workers_of(now: "Progress") -> str:
    return table(
        [
            {"worker": each.worker.url, "drafter": each.worker.drafter, "step": each.step, "note": each.note}
            for each in now.workers
        ]
    )
