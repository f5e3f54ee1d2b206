"""A worker's drafter swap in a roll-out: it fetches the version, waits for its turn, restarts and is tested."""

from typing import Any

from django.db import transaction

from draftline.fleet import probe
from draftline.fleet.drafters import privacy, rollouts, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.heartbeats import DrafterReport
from draftline.fleet.models import Pool, Worker
from draftline.fleet.probe import ProbeFailed


def assignment_for(worker: Worker) -> Rollout | None:
    """The roll-out whose drafter a worker should have, or None if it should stay as it is."""
    last = rollouts.latest(worker.pool)
    if last is None:
        # One that has come from another pool must give that pool's version up.
        return Rollout(pk=0, state=Rollout.State.DONE) if worker.drafter_version_id else None
    if last.state != Rollout.State.HALTED:
        return last
    # After a halt, staff decide about those that had already changed.
    if worker.state != Worker.State.LOADING and worker.drafter_version_id == last.version_id:
        return None
    return versions.in_force(worker.pool) or Rollout(pk=0, state=Rollout.State.DONE)


def assignment_json(assignment: Rollout | None) -> dict[str, Any] | None:
    if assignment is None:
        return None
    assigned = None
    if version := assignment.version:
        files = version.checkpoint.files if version.checkpoint else []
        assigned = {"id": version.pk, "name": version.name, "hub_id": version.hub_id, "files": files}
    return {"rollout": assignment.pk, "version": assigned}


def handle_report(worker: Worker, report: DrafterReport) -> None:
    """Record a heartbeat's drafter report. A failure halts the roll-out, and a prepared worker may get its turn."""
    problem = probe.as_problem(report.failed.cause) if report.failed else ""
    reported = {"takes_drafters": True, "drafter_version_id": report.version, "drafter_problem": problem}
    if any(getattr(worker, name) != value for name, value in reported.items()):
        Worker.objects.filter(pk=worker.pk).update(**reported)
        vars(worker).update(reported)
    if report.prepared is None and not worker.pool.rollouts.filter(state=Rollout.State.ROLLING).exists():
        return  # as nearly every heartbeat does, without a lock
    with transaction.atomic():
        rollout = rollouts.advance(worker.pool)
        if rollout and report.failed and report.failed.rollout == rollout.pk:
            rollouts.halt(rollout, worker.url, report.failed.cause)
        elif (assignment := assignment_for(worker)) and assignment.pk == report.prepared:
            _offer_turn(worker, rollout)


def _offer_turn(worker: Worker, rollout: Rollout | None) -> None:
    others = [each for each in rollouts.participants(worker.pool) if each != worker]
    if any(each.state == Worker.State.RESTARTING for each in others):
        return
    states = [Worker.State.READY, Worker.State.RESTARTING]
    if worker.drafter_version_id and not servable_version(worker.pool, worker.drafter_version_id):
        states.append(Worker.State.LOADING)  # it cannot pass its test first
    if Worker.objects.filter(pk=worker.pk, state__in=states).update(state=Worker.State.RESTARTING, problem=""):
        worker.state, worker.problem = Worker.State.RESTARTING, ""
        if rollout:
            Rollout.objects.filter(pk=rollout.pk).update(turn=worker.url)


def admit(worker: Worker, pool: Pool, own_drafter: str | None) -> None:
    """Record the drafter of a worker that has passed its test, and end its turn.

    Call it in the transaction that makes a worker ready, so that no gateway sees it under its former drafter.
    """
    name = own_drafter
    if worker.drafter_version_id:
        if (version := servable_version(pool, worker.drafter_version_id)) is None:
            raise ProbeFailed("Its drafter may no longer serve in this pool. It will restart with the current one.")
        name = version.name
    Worker.objects.filter(pk=worker.pk).update(drafter=name)
    give_up_turn(worker)


@transaction.atomic
def give_up_turn(worker: Worker) -> None:
    """End a worker's turn, as it is back or is stopping."""
    Pool.objects.select_for_update(no_key=True).filter(pk=worker.pool_id).first()
    Rollout.objects.filter(pool=worker.pool_id, turn=worker.url).update(turn="")


def servable_version(pool: Pool, version_id: int) -> DrafterVersion | None:
    """A version by its id, if the pool's workers may run it."""
    version = pool.drafter_versions.filter(pk=version_id).first()
    return version if version and privacy.may_serve(version, pool) else None
