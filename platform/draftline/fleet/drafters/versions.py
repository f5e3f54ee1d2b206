"""Adding and finding a pool's drafter versions. Each is numbered within its pool."""

import math
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet

from draftline.accounts import audit_log, organisations
from draftline.accounts.audit_log import NamedActor
from draftline.accounts.models import Organisation
from draftline.core import rows
from draftline.core.errors import DraftlineError, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.fleet.drafters import checkpoints
from draftline.fleet.drafters.models import DrafterVersion, Judgement, Rollout
from draftline.fleet.models import Pool

_HUB_ID = re.compile(r"\w[\w.-]{0,60}/\w[\w.-]{0,90}(@[\w.-]{1,40})?", re.ASCII)


def add_version(
    pool: Pool, folder: Path, actor: NamedActor, *, judgement: Judgement | None, private_to: Organisation | None = None
) -> DrafterVersion:
    """Add a version from a folder. If its judgement has an objection it is rejected, and its files are not kept."""
    pool.require_generation("A drafter")
    figures = _figures_of(judgement) if judgement else None
    status = DrafterVersion.Status.UNJUDGED
    if judgement:
        status = DrafterVersion.Status.REJECTED if judgement.objection else DrafterVersion.Status.OFFERED
    try:
        paths = checkpoints.files_in(folder)
        checkpoint = None if status == DrafterVersion.Status.REJECTED else checkpoints.store(pool, paths)
    except OSError as error:
        raise DraftlineError(f"Cannot read {error.filename or folder}: {error.strerror}. Check the folder.") from None
    return _add(pool, actor, private_to, status=status, checkpoint=checkpoint, figures=figures)


def add_from_hub(
    pool: Pool, hub_id: str, actor: NamedActor, *, private_to: Organisation | None = None
) -> DrafterVersion:
    """Add an unjudged version that each worker will fetch from the Hub."""
    pool.require_generation("A drafter")
    if not is_hub_id(hub_id):
        raise DraftlineError(f"{hub_id[:200]!r} is not a Hub id. Give owner/name or owner/name@COMMIT.", param="hub_id")
    return _add(pool, actor, private_to, status=DrafterVersion.Status.UNJUDGED, hub_id=hub_id)


def is_hub_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text))


def current(pool: Pool) -> DrafterVersion | None:
    """The version that has been rolled out, or is being. None while the workers use their own drafter."""
    rollout = in_force(pool)
    return rollout.version if rollout else None


def in_force(pool: Pool) -> Rollout | None:
    """The latest roll-out that is under way or done."""
    effective = pool.rollouts.filter(state__in=[Rollout.State.ROLLING, Rollout.State.DONE])
    return effective.select_related("version__pool", "version__checkpoint").order_by("pk").last()


def write_files(version: DrafterVersion, folder: Path) -> None:
    if version.checkpoint is None:
        cause = f"It is {version.hub_id} on the Hub" if version.hub_id else "It was rejected"
        raise DraftlineError(f"The files of {version} are not kept here. {cause}.")
    try:
        checkpoints.write(version.checkpoint, folder)
    except OSError as error:
        raise DraftlineError(f"Cannot write {version} to {folder}: {error.strerror}. Make room there.") from None


def listed(pool: Pool) -> QuerySet[DrafterVersion]:
    return pool.drafter_versions.select_related("checkpoint", "private_to").order_by("number")


def find(pool: Pool, number: int) -> DrafterVersion:
    if version := listed(pool).filter(number=number).first():
        return version
    raise not_found(
        f"The pool {pool} has no drafter version {number}. list-drafters shows its versions.", param="version"
    )


def _figures_of(judgement: Judgement) -> dict[str, Any]:
    figures = asdict(judgement)
    for name, value in figures.items():
        if value is not None and not math.isfinite(value):
            raise DraftlineError(f"The judgement's {name} is {value}. Judge the drafter again, on more prompts.")
    return figures


@transaction.atomic
def _add(pool: Pool, actor: NamedActor, private_to: Organisation | None, **fields: Any) -> DrafterVersion:
    rows.lock(pool, no_key=False)
    number = pool.drafter_versions.aggregate(last=Max("number", default=0))["last"] + 1
    version = DrafterVersion.objects.create(pool=pool, number=number, private_to=private_to, **fields)
    audit_log.record(
        actor,
        "drafter.added",
        private_to,
        pool=pool.name,
        version=number,
        status=version.status,
        judgement=version.figures,
        hub_id=version.hub_id,
    )
    return version


_FIELDS = (
    Field("hub_id", Kind.TEXT, "Hub id", "owner/name, or owner/name@COMMIT.", required=True),
    Field(
        "private_to", Kind.RECORD, "Owner", "The organisation it learnt from.", clearable=True, find=organisations.find
    ),
)
ADD_FROM_HUB = Action("NewVersion", "drafters.add_drafterversion", add_from_hub, _FIELDS)
