"""Which batches gateways run, and what they note of why one waits."""

from collections import Counter
from typing import NamedTuple

from django.utils import timezone

from draftline.batches.batches import STORAGE_FULL
from draftline.batches.models import Batch
from draftline.core.errors import DraftlineError
from draftline_billing.database import execute

BATCHES_AT_ONCE = 4  # of those that have one key and one model, the oldest

_IN_PROGRESS = f"""
    SELECT batch.id, public_id, batch.organisation_id, key_id, secret_hash, model, endpoint, tag, longest_line,
        cost_nanos / NULLIF(completed, 0), waiting_code
    FROM batches_batch AS batch JOIN accounts_apikey AS api_key ON api_key.id = key_id
    WHERE status = 'in_progress' AND batch.expires_at > %s AND waiting_code <> '{STORAGE_FULL}' ORDER BY batch.id
"""


class Runnable(NamedTuple):
    """What a gateway knows of a batch that is in progress."""

    pk: int
    public_id: str
    organisation_id: int
    key_id: int
    secret_hash: str
    model: str
    endpoint: str
    tag: str
    longest_line: int
    mean_nanos: int | None  # of a line, once one has completed
    waiting_code: str


def load() -> list[Runnable]:
    chosen, counts = [], Counter[tuple[int, str]]()
    for batch in map(Runnable._make, execute(_IN_PROGRESS, timezone.now())):
        counts[batch.key_id, batch.model] += 1
        if counts[batch.key_id, batch.model] <= BATCHES_AT_ONCE:
            chosen.append(batch)
    return chosen


def note_waiting(batch: Runnable, error: DraftlineError | None) -> None:
    """Record why a batch waits, or that it does not. The same goes for those that are queued behind it."""
    why = {"waiting_code": error.code if error else "", "waiting_message": error.message if error else ""}
    alike = Batch.objects.filter(status=Batch.Status.IN_PROGRESS, key=batch.key_id, model=batch.model)
    alike = alike.exclude(waiting_code=STORAGE_FULL)
    behind = alike.order_by("pk").values_list("pk", flat=True)[BATCHES_AT_ONCE:]
    alike.filter(pk__in=[batch.pk, *behind]).exclude(**why).update(**why)
