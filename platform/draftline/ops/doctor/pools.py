"""The check of each pool."""

import asyncio
from collections.abc import Sequence
from typing import NoReturn

from draftline.catalogue import offers
from draftline.core import encryption
from draftline.fleet import load, probe
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility, worker_keys
from draftline.ops.doctor.findings import CheckFailed, CheckNote
from draftline.protocol.types import GENERATION


def none() -> NoReturn:
    raise CheckNote("There are none. `draftline admin add-pool` makes one.")


def serves(pool: Pool) -> str:
    """Check that each of a pool's workers in service answers from this host, with its key and the right model."""
    if pool.sealed_key and encryption.unseal(pool.sealed_key) is None:
        raise CheckFailed(
            "Its worker key was stored under another DRAFTLINE_SECRET_KEY.",
            f"Put that one back, or run `draftline admin set-worker-key {pool}` again.",
        )
    now, every = load.read(), list(pool.workers.order_by("url"))
    statuses = {worker: now.status(worker) for worker in every}
    in_service = [worker for worker in every if statuses[worker] not in ("draining", "drained")]
    faults = {worker: worker.problem for worker in in_service if worker.problem}
    faults |= {each: "Its heartbeats have stopped." for each in in_service if statuses[each] == "silent"}
    asked = [worker for worker in in_service if statuses[worker] in ("ready", "ejected")]
    listings = dict(zip(asked, asyncio.run(_listings(asked)), strict=True))
    for worker, listing in listings.items():
        if cause := str(listing.failure or compatibility.wrong_model(pool, listing)):
            faults[worker] = cause
        elif statuses[worker] == "ejected":
            faults[worker] = "It answers here, but a gateway has stopped sending to it."
    if faults:
        worker, cause = next(iter(faults.items()))
        remedy = f"Start it or mend it, or remove it with `draftline admin remove-worker {worker}`."
        raise CheckFailed(f"{len(faults)} of its {len(in_service)} workers cannot serve. {worker}: {cause}", remedy)
    notes = []
    if behind := [worker for worker in asked if worker.is_on_former_key]:
        notes.append(f"Still on their former key: {', '.join(map(str, behind))}.")
    forgeable = [worker for worker in asked if not _escapes_control_tokens(listings[worker])]
    if forgeable and pool.kind == GENERATION:  # the other kinds have no turns
        notes.append(
            f"These may read a control token in users' text as the token, so that a message can forge a turn: "
            f"{', '.join(map(str, forgeable))}. The built-in engine and vLLM with Draftline's plug-in read letters."
        )
    if notes:
        raise CheckNote(" ".join([f"Workers that answer: {len(asked)}.", *notes]))
    if asked:
        return f"Workers that answer: {len(asked)}."
    if not offers.on_offer().filter(pools__in=[pool, *pool.twin_of.all()]).exists():
        raise CheckNote("It has no worker, and no model on offer needs it.")
    if pool.max_workers and not pool.min_workers:
        raise CheckNote("It has no worker ready, and scales from none on demand.")
    if in_service:
        raise CheckFailed("Its workers are still loading.", "Wait, and watch `draftline admin list-workers`.")
    raise CheckFailed(
        "It has no worker in service.", f"Start one with its join command, or run `draftline admin remove-pool {pool}`."
    )


def _escapes_control_tokens(listing: probe.ModelListing) -> bool:
    return all(model.get("escapes_control_tokens") is True for model in listing.values())


async def _listings(workers: Sequence[Worker]) -> list[probe.ModelListing]:
    async def ask(worker: Worker) -> probe.ModelListing:
        async with probe.new_session(worker_keys.of(worker)) as session:
            return await probe.list_models(session, worker.url)

    return await asyncio.gather(*map(ask, workers))
