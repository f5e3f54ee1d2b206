"""The record of a tuning job: starting, claiming, reporting on and ending it. `tuner.py` does the work."""

import math
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline.fleet.drafters import versions
from draftline.fleet.models import Pool
from draftline.tuning import deletion, traffic
from draftline.tuning.models import Tuning
from draftline_billing.database import database_now, exclusive_transaction

MIN_PROMPTS = 64
MAX_MINUTES = 600
SILENT_AFTER = timedelta(seconds=60)
_MOST_ATTEMPTS = 3


class Stopped(Exception):
    """The job was cancelled, or another process took it over."""


def start(
    pool: Pool, actor: Actor, *, minutes: float = 15, max_tokens: int = 128, target: str = "", own_drafter: str = ""
) -> Tuning:
    """Queue a job. `target` and `own_drafter` are needed where the workers' names for them are not the Hub's."""
    pool.require_generation("Tuning")
    if not (math.isfinite(minutes) and 0 < minutes <= MAX_MINUTES):
        raise DraftlineError(f"A job may take up to {MAX_MINUTES} minutes.", param="minutes")
    if not 2 <= max_tokens <= 4096:
        raise DraftlineError("A job learns from answers of 2 to 4,096 tokens.", param="max_tokens")
    if not (target := target or pool.served_model):
        raise DraftlineError(f"The pool {pool} names no model. Give the checkpoint as the target.", param="target")
    require_enough(pool, traffic.for_pool(pool, traffic.consents_for(pool))[:MIN_PROMPTS].count())
    if own_drafter == "none" and pool.drafter and not versions.current(pool):
        message = f"A new drafter must beat the one that the workers have, {pool.drafter}. Give its Hub id or folder."
        raise DraftlineError(message, param="own_drafter")
    own_drafter = own_drafter or pool.drafter
    settings = {
        "minutes": minutes,
        "max_tokens": max_tokens,
        "target": one_line(target, what="target", max_length=500, param="target"),
        "own_drafter": own_drafter and one_line(own_drafter, what="drafter", max_length=500, param="own_drafter"),
    }
    try:
        with transaction.atomic():
            tuning = Tuning.objects.create(pool=pool, **settings)
            audit_log.record(actor, "tuning.started", pool.dedicated_to, id=tuning.pk, pool=pool.name, **settings)
    except IntegrityError:
        raise conflict(f"The pool {pool} is already being tuned. Wait for that job, or cancel it.") from None
    return tuning


def require_enough(pool: Pool, count: int) -> None:
    if count >= MIN_PROMPTS:
        return
    whose = "It serves everyone, so owners must opt in and agree to share"
    if pool.dedicated_to_id:
        whose = f"An owner of {pool.dedicated_to} must opt in"
    raise conflict(
        f"Tuning takes at least {MIN_PROMPTS} different kept prompts, and the pool {pool} may use {count}. "
        f"{whose}, and then send more requests.",
        code="too_little_traffic",
    )


def find(pk: int) -> Tuning:
    if tuning := listed().filter(pk=pk).first():
        return tuning
    raise not_found(f"There is no tuning job {pk}. list-tunings shows them.")


def listed(pool: str | None = None) -> QuerySet[Tuning]:
    every = Tuning.objects.select_related("pool", "version__pool").order_by("-pk")
    return every.filter(pool__name=pool) if pool else every


def cancel(tuning: Tuning, actor: Actor) -> Tuning:
    with transaction.atomic():
        if not deletion.end_tunings(Tuning.objects.filter(pk=tuning.pk), "Staff cancelled it."):
            raise conflict(f"The job {tuning.pk} has already ended.")
        audit_log.record(actor, "tuning.cancelled", None, id=tuning.pk, pool=tuning.pool.name)
    deletion.remove_stale_folders()
    return find(tuning.pk)


def claim() -> Tuning | None:
    """Take the oldest job that is waiting, or whose process has died."""
    is_abandoned = Q(state=Tuning.State.RUNNING, seen_at__lt=database_now() - SILENT_AFTER)
    waiting = Tuning.objects.filter(Q(state=Tuning.State.QUEUED) | is_abandoned).order_by("pk")
    if not waiting.exists():
        return None
    with exclusive_transaction("tunings"):
        if (tuning := waiting.select_for_update().first()) is None:
            return None
        tuning.state, tuning.attempt, tuning.seen_at = Tuning.State.RUNNING, tuning.attempt + 1, database_now()
        tuning.save()
        if tuning.attempt > _MOST_ATTEMPTS:
            end(tuning, Tuning.State.FAILED, "Its process died each time that it ran. Is there enough memory?")
            return None
    return tuning


def report(tuning: Tuning, **fields: Any) -> None:
    """Save progress and renew the claim. Raises `Stopped` if the job is no longer this process's to run."""
    ours = Tuning.objects.filter(pk=tuning.pk, attempt=tuning.attempt, state=Tuning.State.RUNNING)
    if not ours.update(seen_at=database_now(), **fields):
        raise Stopped


def end(tuning: Tuning, state: Tuning.State, note: str, **fields: Any) -> None:
    report(tuning, state=state, note=note[:500], ended_at=database_now(), **fields)


START_TUNING = Action(
    "NewTuning",
    "traffic.add_tuning",
    start,
    (
        Field(
            "minutes", Kind.NUMBER, "Minutes", "For training: 15 by default. Judging takes a few more.", suggested=15
        ),
        Field("max_tokens", Kind.WHOLE, "Longest answer to learn from", "In tokens: 128 by default.", suggested=128),
        Field("target", Kind.TEXT, "Target", "A Hub id or a folder. Empty: the served model.", clearable=True),
        Field(
            "own_drafter",
            Kind.TEXT,
            "The workers' drafter",
            "A Hub id, a folder or none. Empty: the pool's.",
            clearable=True,
        ),
    ),
)
