"""The job that looks after running batches: their pace, their abandoned lines, and what must stop them."""

from datetime import datetime, timedelta

from draftline.batches import batches, lines
from draftline.batches.batches import STORAGE_FULL
from draftline.batches.models import Batch
from draftline_billing.database import database_now

PACE_WINDOW = timedelta(seconds=60)  # a reading counts for its share of this


def update_all() -> None:
    running = Batch.objects.filter(status=Batch.Status.IN_PROGRESS)
    if not (each_one := list(running)):
        return
    if orphans := list(running.filter(key__revoked_at__isnull=False).values_list("pk", flat=True)):
        message = "Its key was revoked, so it was cancelled."
        batches.cancel_all(orphaned := Batch.objects.filter(pk__in=orphans))
        orphaned.update(errors=[{"code": "invalid_api_key", "line": None, "message": message, "param": None}])
    lines.confirm_abandoned([batch.pk for batch in each_one])
    now = database_now()
    has_room = {pk: batches.room_bytes(pk) >= 0 for pk in {batch.organisation_id for batch in each_one}}
    for batch in each_one:
        changes = _pace(batch, now)
        if has_room[batch.organisation_id] == (batch.waiting_code == STORAGE_FULL):
            why = ("", "") if has_room[batch.organisation_id] else (STORAGE_FULL, batches.why_full())
            changes["waiting_code"], changes["waiting_message"] = why
        if changes:
            running.filter(pk=batch.pk).update(**changes)


def _pace(batch: Batch, now: datetime) -> dict[str, object]:
    """A batch's pace, as a moving mean. A reading is taken when lines have ended, or when none has for a while."""
    began_at = batch.in_progress_at or now
    since, lines_done = now - (batch.paced_at or began_at), batch.done - batch.paced_lines
    if not lines_done:
        is_overdue = since > PACE_WINDOW and since.total_seconds() * batch.lines_per_second > 3
        return {"lines_per_second": 0} if is_overdue else {}
    weight = min(1, since / min(now - began_at, PACE_WINDOW)) if batch.lines_per_second else 1
    pace = (1 - weight) * batch.lines_per_second + weight * lines_done / since.total_seconds()
    return {"lines_per_second": pace, "paced_lines": batch.done, "paced_at": now}
