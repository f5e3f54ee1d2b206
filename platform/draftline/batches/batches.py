"""Creating, finding and cancelling batches."""

import re
import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet

from draftline.accounts import credentials, suspension
from draftline.accounts.models import ApiKey
from draftline.batches.models import Batch
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.files import storing
from draftline.files.models import File
from draftline.protocol.formats.routes import METERED
from draftline_billing.database import database_now, exclusive_transaction, total

WINDOW = timedelta(hours=24)
MAX_OPEN = 100  # for one organisation
ENDPOINTS = tuple(METERED)
# Answers are often many times the size of their requests, so they may take an organisation well past its quota.
QUOTAS_WITH_ANSWERS = 5
STORAGE_FULL = "storage_full"

Status = Batch.Status


def create(
    key: ApiKey,
    input_file_id: str,
    endpoint: str,
    *,
    metadata: dict[str, str] | None = None,
    results_life: timedelta = storing.LONGEST_LIFE,
    tag: str = "",
) -> Batch:
    """Start a batch that this key pays for. A job checks its file."""
    storing.require_on()
    suspension.check(key.organisation.suspended_for)
    if cause := credentials.why_unusable(key):
        raise credentials.invalid_key(cause)
    if endpoint not in ENDPOINTS:
        raise DraftlineError(f"`endpoint` must be one of {', '.join(ENDPOINTS)}.", param="endpoint")
    file = storing.find(key.organisation_id, input_file_id, param="input_file_id")
    if file.purpose != File.Purpose.BATCH:
        raise DraftlineError("That file holds a batch's results. Upload one of requests.", param="input_file_id")
    with exclusive_transaction(f"batches of {key.organisation_id}"):
        if _open(key.organisation_id).count() >= MAX_OPEN:
            message = f"Your organisation has {MAX_OPEN} batches that have not ended. Wait for one, or cancel one."
            raise DraftlineError(message, status=429, code="rate_limit_exceeded", headers={"retry-after": "60"})
        if file.size > room_bytes(key.organisation_id):
            raise DraftlineError(why_full(), code=STORAGE_FULL, param="input_file_id")
        now = database_now()
        return Batch.objects.create(
            public_id=f"batch_{secrets.token_hex(16)}",
            organisation_id=key.organisation_id,
            key=key,
            endpoint=endpoint,
            metadata=metadata,
            tag=tag,
            input_file_id=file.public_id,
            input_filename=file.filename,
            results_life=results_life,
            size=file.size,
            created_at=now,
            expires_at=now + WINDOW,
        )


def room_bytes(organisation_id: int) -> int:
    """The room that is left for an organisation's running batches, which hold their requests and their answers."""
    used = storing.used_bytes(organisation_id) + total(_open(organisation_id), "size")
    return QUOTAS_WITH_ANSWERS * storing.quota_bytes() - used


def why_full() -> str:
    return (
        f"Your organisation's files and running batches may take {QUOTAS_WITH_ANSWERS * storing.quota_bytes() >> 20:,} "
        "MiB together, and there is no room for more. Delete some files, or cancel a batch to get what it has done."
    )


def find(organisation_id: int, public_id: str, param: str = "batch_id") -> Batch:
    own = Batch.objects.filter(organisation=organisation_id)
    if re.fullmatch(r"batch_[0-9a-f]{32}", public_id) and (batch := own.filter(public_id=public_id).first()):
        return batch
    raise not_found("Your organisation has no batch with that id. GET /v1/batches lists them.", param=param)


def cancel(batch: Batch) -> None:
    """Start no more of a batch's lines. Those on a worker finish. Cancelling again changes nothing."""
    cancel_all(Batch.objects.filter(pk=batch.pk))
    batch.refresh_from_db()
    if batch.cancelling_at is None:
        raise conflict(f"This batch cannot be cancelled, as its status is already {batch.status}.")


def cancel_all(batches: QuerySet[Batch]) -> None:
    running = batches.filter(status__in=[Status.VALIDATING, Status.IN_PROGRESS])
    running.update(status=Status.CANCELLING, cancelling_at=database_now())


@transaction.atomic
def forget_all(organisation_id: int) -> None:
    """Cancel a closing organisation's batches, and drop its own words from them. They will get no result files."""
    own = Batch.objects.filter(organisation=organisation_id)
    cancel_all(own)
    own.update(metadata=None, errors=[], input_filename="")


def _open(organisation_id: int) -> QuerySet[Batch]:
    return Batch.objects.filter(organisation=organisation_id, ended_at=None)
