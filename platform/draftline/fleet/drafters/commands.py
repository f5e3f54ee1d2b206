"""`draftline admin`'s commands for drafter versions and roll-outs."""

from pathlib import Path
from typing import Annotated

import typer

from draftline.accounts import organisations
from draftline.core.commands import Result, command, prints_json, table
from draftline.core.staff_actions import MAX_INTEGER
from draftline.fleet import lookups
from draftline.fleet.drafters import progress, rollouts, versions
from draftline.fleet.drafters.api import ProgressOut, VersionOut
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.drafters.progress import RolloutProgress
from draftline.fleet.models import Pool

app = typer.Typer()

PoolName = Annotated[str, typer.Option("--pool", help="The pool. That of `draftline up` is local-MODEL.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return once every worker has it, or fail if it halts.")]
Timeout = Annotated[int, typer.Option(min=1, max=MAX_INTEGER, help="When --wait gives up. The roll-out goes on.")]


@command(app)
def list_drafters(pool: Annotated[str | None, typer.Option(help="Only this pool's.")] = None) -> Result:
    """Show each pool's drafter versions, its roll-out, and which drafter each worker has."""
    data, parts = [], []
    for each in Pool.objects.order_by("name") if pool is None else [lookups.find_pool(pool)]:
        now, listed = progress.of(each), list(versions.listed(each))
        data.append({**ProgressOut(now).data, "versions": VersionOut(listed, many=True).data})
        parts += [now.summary, table([_row_of(version, now) for version in listed]), _workers_of(now)]
    return Result({"pools": data}, "\n\n".join(filter(None, parts)) or "There are no pools. Make one with add-pool.")


@command(app)
def add_drafter(
    source: Annotated[str, typer.Argument(metavar="FOLDER_OR_HUB_ID", help="A Hub id may end in @COMMIT.")],
    pool: PoolName,
    private_to: Annotated[
        str | None, typer.Option(metavar="ORG", help="The organisation whose text it learnt from.")
    ] = None,
) -> Result:
    """Add a drafter that was made elsewhere to a pool, as an unjudged version."""
    found, owner = lookups.find_pool(pool), None if private_to is None else organisations.find(private_to)
    # A misspelt folder can look like a Hub id, but its parent is then here.
    if versions.is_hub_id(source) and not Path(source).parent.is_dir():
        version, origin = versions.add_from_hub(found, source, None, private_to=owner), f"{source} on the Hub"
    else:
        version, origin = versions.add_version(found, Path(source), None, judgement=None, private_to=owner), source
    command = f"draftline admin roll-out {version.number} --pool {found} --unjudged"
    return Result(VersionOut(version).data, f"Added {version}, from {origin}. To serve it, run: {command}")


@command(app)
def roll_out(
    version: Annotated[int, typer.Argument(min=1, max=MAX_INTEGER, help="Its number within the pool.")],
    pool: PoolName,
    unjudged: Annotated[bool, typer.Option("--unjudged", help="Even if it has not been judged.")] = False,
    wait: Wait = False,
    timeout_seconds: Timeout = 86_400,
) -> Result:
    """Have a pool's workers take a drafter version, one at a time."""
    found = lookups.find_pool(pool)
    rollout = rollouts.roll_out(found, versions.find(found, version), None, unjudged=unjudged)
    return _result(rollout, timeout_seconds if wait else None)


@command(app)
def roll_back(pool: PoolName, wait: Wait = False, timeout_seconds: Timeout = 86_400) -> Result:
    """Have a pool's workers go back to the drafter that served before."""
    return _result(rollouts.roll_back(lookups.find_pool(pool), None), timeout_seconds if wait else None)


def _result(rollout: Rollout, wait_seconds: int | None) -> Result:
    said = ""

    def show(now: RolloutProgress) -> None:
        nonlocal said
        if not prints_json.get() and now.rollout and now.rollout.state == "rolling" and now.summary != said:
            print(said := now.summary, flush=True)

    now = progress.wait(rollout, timeout_seconds=wait_seconds, show=show) if wait_seconds else progress.of(rollout.pool)
    return Result(ProgressOut(now).data, f"{now.summary}\n{_workers_of(now)}".strip())


def _row_of(version: DrafterVersion, now: RolloutProgress) -> dict[str, object]:
    judgement = version.judgement
    return {
        "version": version.number,
        "status": f"{version.status}, current" if version == now.current else version.status,
        "speed-up": judgement and judgement.summary,
        "against": judgement and (judgement.against or "own"),
        "acceptance": judgement and f"{judgement.acceptance_length:.2f}",
        "private to": version.private_to and version.private_to.slug,
        "added": f"{version.created_at:%Y-%m-%d %H:%M}",
        "note": judgement.objection if judgement else version.hub_id,
    }


def _workers_of(now: RolloutProgress) -> str:
    return table(
        [
            {"worker": each.worker.url, "drafter": each.worker.drafter, "step": each.step, "note": each.note}
            for each in now.workers
        ]
    )
