"""Which drafters a pool's workers have, and how far its roll-out has come."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from draftline.core.errors import DraftlineError
from draftline.fleet import model_traits
from draftline.fleet.drafters import rollouts, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout, name_of
from draftline.fleet.models import Pool, Worker

STEPS = ("current", "waiting", "restarting", "loading", "absent", "failed", "held", "manual")
_POLL_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class WorkerStep:
    """Where one worker is in a roll-out."""

    worker: Worker
    step: str  # one of `STEPS`
    note: str = ""


@dataclass(frozen=True, slots=True)
class RolloutProgress:
    """A pool's current drafter, its latest roll-out, and each worker's step."""

    pool: Pool
    current: DrafterVersion | None
    rollout: Rollout | None  # the latest
    workers: list[WorkerStep]

    @property
    def summary(self) -> str:
        rollout, has = self.rollout, f"The pool {self.pool} has {name_of(self.current)}."
        if rollout and rollout.state == Rollout.State.ROLLING:
            steps = [each.step for each in self.workers if each.step not in ("manual", "absent")]
            return f"The {rollout} is under way: {steps.count('current')} of {len(steps)} workers have it."
        if rollout and rollout.state == Rollout.State.HALTED:
            if held := sum(each.step == "held" for each in self.workers):
                remedy = "Run roll-back again." if rollout.is_roll_back else "roll-back returns them."
                has += f" Workers that had already changed: {held}. {remedy}"
            return f"The {rollout} halted. {rollout.cause} {has}"
        if manual := sum(each.step == "manual" for each in self.workers if rollout):
            has += f" Workers that Draftline cannot restart, and that keep their own: {manual}."
        return has


def of(pool: Pool) -> RolloutProgress:
    if pool.rollouts.filter(state=Rollout.State.ROLLING).exists():
        rollouts.advance(pool)
    current, last, present = versions.current(pool), rollouts.latest(pool), rollouts.participants(pool)
    steps = [_step_of(worker, current, last, present) for worker in pool.workers.order_by("url")]
    return RolloutProgress(pool, current, last, steps)


def _step_of(worker: Worker, current: DrafterVersion | None, last: Rollout | None, present: list[Worker]) -> WorkerStep:
    if not worker.takes_drafters:
        if worker.secret_hash and worker.state == Worker.State.LOADING:  # its first heartbeat may be yet to come
            return WorkerStep(worker, worker.state, worker.problem)
        cause = "Its supervisor takes no drafter" if worker.secret_hash else "It was added by address"
        return WorkerStep(worker, "manual", f"{cause}, so Draftline cannot restart it. Change its drafter yourself.")
    if worker not in present:
        return WorkerStep(worker, "absent", worker.problem or "It takes the current drafter if it comes back.")
    if worker.state != Worker.State.READY:
        return WorkerStep(worker, worker.state, worker.drafter_problem or worker.problem)
    if worker.drafter_version_id == (current.pk if current else None):
        return WorkerStep(worker, "current")
    if last and last.state == Rollout.State.HALTED and worker.drafter_version_id == last.version_id:
        return WorkerStep(worker, "held", "It had changed before the halt.")
    return WorkerStep(worker, "failed" if worker.drafter_problem else "waiting", worker.drafter_problem)


def wait(
    rollout: Rollout, *, timeout_seconds: float, show: Callable[[RolloutProgress], None] = lambda _: None
) -> RolloutProgress:
    """Wait until a roll-out is done. Raises if it halts, is cancelled or takes too long."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        rollout.refresh_from_db(fields=["state", "cause"])
        now = of(rollout.pool)
        if rollout.state == Rollout.State.DONE:
            return now
        if rollout.state == Rollout.State.HALTED and now.rollout == rollout:
            raise DraftlineError(now.summary)
        if rollout.state != Rollout.State.ROLLING:
            raise DraftlineError(f"The {rollout} was {rollout.state}. {rollout.cause} {now.summary}")
        if time.monotonic() >= deadline:
            raise DraftlineError(f"{now.summary} It goes on after these {timeout_seconds:g} s: see list-drafters.")
        show(now)
        time.sleep(_POLL_SECONDS)


def drafters_in_force(pools: Iterable[Pool]) -> str:
    """The names of the drafters that these pools serve with, for /v1/models. During a roll-out a pool has two."""
    names: list[str] = []
    for pool in sorted(pools, key=lambda pool: pool.pk):
        if (last := rollouts.latest(pool)) is None:
            names.append(model_traits.drafter_of(pool))
            continue
        serving = pool.workers.filter(state=Worker.State.READY, enabled=True).order_by("pk")
        # Staff may have given the workers' own drafter another name to publish.
        each = [(not worker.drafter_version_id and pool.drafter) or worker.drafter or "" for worker in serving]
        version = versions.current(pool) if last.state == Rollout.State.HALTED else last.version
        names += each or [version.name if version else pool.drafter]
    return ", ".join(dict.fromkeys(filter(None, names)))
