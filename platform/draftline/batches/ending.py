"""The job that ends batches: it writes their result files, tells their webhooks, and erases their lines."""

import logging
from tempfile import TemporaryFile
from typing import IO, Any

from django.db import transaction
from django.db.models import F, Q

from draftline.accounts.models import Organisation
from draftline.batches import lines, results
from draftline.batches.models import Batch, Line
from draftline.core.sweeps import BATCH_ROWS, batches_of
from draftline.files import storing
from draftline.files.models import File
from draftline.outbox.webhooks import events
from draftline_billing.database import database_now

Status, State = Batch.Status, Line.State
logger = logging.getLogger(__name__)


def end_all() -> None:
    now = database_now()
    is_done = Q(status=Status.IN_PROGRESS, total=F("completed") + F("failed"))
    is_late = Q(status__in=[Status.VALIDATING, Status.IN_PROGRESS], expires_at__lte=now)
    if (over := Batch.objects.filter(is_done | is_late)).exists():  # on SQLite, any update takes the write lock
        over.update(status=Status.FINALIZING, finalizing_at=now)
    for batch in Batch.objects.filter(status__in=[Status.FINALIZING, Status.CANCELLING]).order_by("size"):
        try:
            _assemble(batch)
        except Exception:
            logger.exception("The results of %s could not be written. It will be tried again.", batch)
    for batch in Batch.objects.filter(size__gt=0, ended_at__isnull=False):
        erase_lines(batch)
        Batch.objects.filter(pk=batch.pk).update(size=0)


def _assemble(batch: Batch) -> None:
    """End a batch, once its last running line has ended."""
    own = Line.objects.filter(batch=batch)
    lines.confirm_abandoned([batch.pk])
    unleased = own.filter(Q(request_id="") | Q(due_at__lte=database_now()), state=State.OPEN)
    while unleased.filter(pk__in=list(unleased.values_list("pk", flat=True)[:BATCH_ROWS])).update(state=State.DROPPED):
        pass
    if own.filter(state__in=[State.OPEN, State.ANSWERED]).exists():
        return
    batch.refresh_from_db()
    unrun = batch.total - batch.done
    is_whole = batch.total and not unrun
    status = Status.CANCELLED if batch.cancelling_at else Status.COMPLETED if is_whole else Status.EXPIRED
    with TemporaryFile() as output, TemporaryFile() as errors:
        # One that was stopped as it was being checked has only some of its lines.
        if batch.total and batch.organisation.closed_at is None:
            for file, state in ((output, State.COMPLETED), (errors, State.FAILED), (errors, State.DROPPED)):
                file.writelines(results.of_lines(batch, state, status))
        end(batch, status, output, errors, failed=batch.failed + unrun)


def end(batch: Batch, status: Batch.Status, output: IO[bytes] | None, error_file: IO[bytes], **more: Any) -> None:
    """Store a batch's result files and give it its last status, unless its status has changed since it was read."""
    files = {}
    for kind, content in (("output", output), ("error", error_file)):
        if content and content.tell():
            name = f"{batch.public_id}_{kind}.jsonl"
            files[f"{kind}_file_id"] = storing.put(batch.organisation_id, content, name, File.Purpose.BATCH_OUTPUT)
    with transaction.atomic():
        # Closing holds this lock, so it either sees these files and deletes them, or comes before.
        if Organisation.objects.select_for_update(no_key=True).get(pk=batch.organisation_id).closed_at:
            files = {}
        changes = {name: file.public_id for name, file in files.items()} | {"waiting_code": "", "waiting_message": ""}
        unchanged = Batch.objects.filter(pk=batch.pk, status=batch.status)
        if unchanged.update(status=status, ended_at=database_now(), **changes, **more):
            for file in files.values():
                storing.publish(file, batch.results_life)
            events.publish(batch.organisation_id, f"batch.{status}", {"id": batch.public_id}, key=batch.public_id)


def erase_lines(batch: Batch) -> None:
    """A few at a time, so that settling on SQLite never waits long for the write lock."""
    for line_ids in batches_of(Line.objects.filter(batch=batch)):
        Line.objects.filter(pk__in=line_ids).delete()
