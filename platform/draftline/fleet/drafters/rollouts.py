"""Starting, ending and undoing a roll-out of a pool's drafter. `swaps.py` has each worker's part."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import NamedActor
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict
from draftline.fleet.drafters import privacy, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout, name_of
from draftline.fleet.models import Pool, Worker

# A roll-out waits this long for a worker of which nothing is heard, as the control plane may be what was away.
LOST_AFTER = timedelta(seconds=60)
MAX_CAUSE_LENGTH = 1000
PERMISSION = "drafters.add_rollout"  # to roll out, or back


@transaction.atomic
def roll_out(pool: Pool, version: DrafterVersion, actor: NamedActor, *, unjudged: bool = False) -> Rollout:
    """Start a roll-out, and return at once. Workers take the version one at a time."""
    if version.pool_id != pool.pk:
        raise conflict(f"{version} is another pool's. Add it to {pool} with add-drafter.", code="wrong_pool")
    if under_way := advance(pool):
        raise _busy(under_way)
    in_force = versions.in_force(pool)
    current, earlier = (in_force.version, in_force.earlier) if in_force else (None, [])
    if version == current:  # again, for the workers that could not take it
        if not _others_than(pool, version):
            raise conflict(f"{version} is already the drafter of the pool {pool}.", code="already_current")
        return _start(pool, version, earlier, actor)
    _check_judgement(version, current, unjudged=unjudged)
    privacy.check_roll_out(version, pool)
    return _start(pool, version, [*earlier, current.number] if current else earlier, actor)


@transaction.atomic
def roll_back(pool: Pool, actor: NamedActor) -> Rollout:
    """Go back to the drafter that served before, or undo a roll-out that is under way or has halted part of the way."""
    if under_way := advance(pool):
        if under_way.is_roll_back:
            raise _busy(under_way)
        _end(under_way, Rollout.State.CANCELLED, actor)
    in_force, last = versions.in_force(pool), latest(pool)
    current, earlier = (in_force.version, in_force.earlier) if in_force else (None, [])
    is_half_done = last and last.version != current and not last.is_roll_back and _has_reached_a_worker(last)
    if under_way or is_half_done or (current is None and _others_than(pool, None)):
        return _start(pool, current, earlier, actor, is_roll_back=True)
    if current is None:
        message = f"The pool {pool} is on its workers' own drafter, so there is nothing to roll back to."
        raise conflict(message, code="nothing_to_roll_back")
    while earlier:
        # One that is private to an organisation which no longer has the pool is passed over.
        if privacy.may_serve(version := versions.find(pool, earlier.pop()), pool):
            return _start(pool, version, earlier, actor, is_roll_back=True)
    return _start(pool, None, [], actor, is_roll_back=True)


def latest(pool: Pool) -> Rollout | None:
    return pool.rollouts.select_related("version__pool", "version__checkpoint").order_by("pk").last()


@transaction.atomic
def advance(pool: Pool) -> Rollout | None:
    """Finish or halt the pool's roll-out if that is due, and return it if it goes on.

    The pool stays locked for the caller.
    """
    rows.lock(pool, no_key=False)
    rollout = pool.rollouts.filter(state=Rollout.State.ROLLING).first()
    if rollout is None:
        return None
    workers = participants(pool)
    if rollout.turn and not any(each.url == rollout.turn and each.state == Worker.State.RESTARTING for each in workers):
        # The drafter may be what killed it.
        halt(rollout, rollout.turn, "It vanished while it restarted. Its own log may say why.")
    elif all(each.drafter_version_id == rollout.version_id and each.state == Worker.State.READY for each in workers):
        _end(rollout, Rollout.State.DONE, "roll-out")
    return rollout if rollout.state == Rollout.State.ROLLING else None


def advance_all() -> None:
    for pool in Pool.objects.filter(rollouts__state=Rollout.State.ROLLING):
        advance(pool)


def halt(rollout: Rollout, url: str, cause: str) -> None:
    cause = "".join(filter(str.isprintable, cause[:MAX_CAUSE_LENGTH])).rstrip(". ")
    rollout.cause = f"The worker {url} could not take it. {cause}."
    _end(rollout, Rollout.State.HALTED, f"worker {url}")


def participants(pool: Pool) -> list[Worker]:
    """The workers that a roll-out waits for. Any other that can takes the current version when it is back."""
    since = timezone.now() - LOST_AFTER
    return [
        worker
        for worker in pool.workers.filter(takes_drafters=True).exclude(state=Worker.State.LEAVING)
        if (worker.last_seen_at or worker.created_at) >= since
        and not (worker.state == Worker.State.LOADING and worker.problem)
    ]


def _others_than(pool: Pool, version: DrafterVersion | None) -> list[Worker]:
    return [each for each in participants(pool) if each.drafter_version_id != (version.pk if version else None)]


def _has_reached_a_worker(rollout: Rollout) -> bool:
    return any(each.drafter_version_id == rollout.version_id for each in participants(rollout.pool))


def _check_judgement(version: DrafterVersion, current: DrafterVersion | None, *, unjudged: bool) -> None:
    judgement = version.judgement
    if judgement is None:
        if not unjudged:
            raise conflict(
                f"{version} has not been judged, and may be slower than {name_of(current)}. Compare them with "
                "`draftline drafter eval`, then roll it out with --unjudged (in JSON, `unjudged`).",
                code="unjudged_drafter",
            )
    elif version.status == DrafterVersion.Status.REJECTED:
        raise conflict(f"{version} was rejected: {judgement.objection}. Tune another.", code="rejected_drafter")
    elif judgement.against != (current.number if current else None):
        then = f"version {judgement.against}" if judgement.against else name_of(None)
        raise conflict(
            f"{version} was judged against {then}, but the pool now has {name_of(current)}. "
            f"Tune again, so that it is judged against that, or first go back to {then}.",
            code="stale_judgement",
        )


def _start(
    pool: Pool, version: DrafterVersion | None, earlier: list[int], actor: NamedActor, *, is_roll_back: bool = False
) -> Rollout:
    rollout = Rollout.objects.create(pool=pool, version=version, earlier=earlier, is_roll_back=is_roll_back)
    _log(rollout, actor, "drafter.rolled_back" if is_roll_back else "drafter.rolled_out")
    advance(pool)  # it may have no worker to wait for
    rollout.refresh_from_db()
    return rollout


def _end(rollout: Rollout, state: Rollout.State, actor: NamedActor) -> None:
    rollout.state, rollout.turn, rollout.ended_at = state, "", timezone.now()
    rollout.save()
    _log(rollout, actor, f"rollout.{state}")


def _log(rollout: Rollout, actor: NamedActor, action: str) -> None:
    version, cause = rollout.version, {"cause": rollout.cause} if rollout.cause else {}
    organisation, number = (version.private_to, version.number) if version else (None, None)
    audit_log.record(actor, action, organisation, pool=rollout.pool.name, version=number, **cause)


def _busy(rollout: Rollout) -> DraftlineError:
    remedy = "Wait for its end" if rollout.is_roll_back else "Wait for its end, or cancel it with roll-back"
    return conflict(f"The {rollout} is still under way. {remedy}.", code="rollout_under_way")
