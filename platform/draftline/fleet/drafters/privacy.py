"""Checks that a drafter trained on one organisation's text serves only a pool that is dedicated to it."""

from django.db.models import Q

from draftline.accounts.models import Organisation
from draftline.core.errors import conflict
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.models import Pool


def may_serve(version: DrafterVersion, pool: Pool) -> bool:
    return version.private_to_id in (None, pool.dedicated_to_id)


def check_roll_out(version: DrafterVersion, pool: Pool) -> None:
    _check_sources(version)
    if version.private_to and not may_serve(version, pool):
        slug = version.private_to.slug
        raise conflict(
            f"{version} learnt from the text of {slug}, and can serve only that organisation. "
            f"First run: draftline admin set-pool {pool} --dedicate-to {slug}",
            param="version",
            code="private_drafter",
        )


def _check_sources(version: DrafterVersion) -> None:
    """Refuse a shared version's first roll-out if an organisation whose text trained it has stopped sharing."""
    if version.private_to_id or version.rollouts.exists():
        return
    sources = Organisation.objects.filter(tunings__version=version)
    if withdrawn := sources.exclude(consent__shares=True).first():
        raise conflict(
            f"{version} learnt from the text of {withdrawn.slug}, which no longer shares it. Tune again.",
            param="version",
            code="private_drafter",
        )


def check_dedication(pool: Pool, organisation: Organisation | None) -> None:
    """Refuse to give a pool to another organisation, or to share it, while it uses a private drafter."""
    # The last to be done counts even while another is rolling: it is current again if that halts.
    last_done = pool.rollouts.filter(state=Rollout.State.DONE).order_by("pk").last()
    in_use = (
        Q(pk=last_done.version_id if last_done else None)
        | Q(pk__in=pool.rollouts.filter(state=Rollout.State.ROLLING).values("version"))
        | Q(pk__in=pool.workers.values("drafter_version_id"))
    )
    for version in pool.drafter_versions.filter(in_use):
        if version.private_to and version.private_to != organisation:
            raise conflict(
                f"The pool {pool} uses {version}, which learnt from the text of {version.private_to.slug} and can "
                f"serve no one else. First run: draftline admin roll-back --pool {pool} --wait",
                param="dedicated_to",
                code="private_drafter",
            )
