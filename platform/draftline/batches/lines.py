"""A line's states in SQL, and why it is charged once and answered once through any crash.

A gateway leases an open line under a new request id, and each later change names that id, so an attempt that has lost
its lease can change nothing. An attempt stores its answer before it settles, and is charged only if that succeeded.
From then on the line is not leased again: its receipt decides. If that says it completed, so has the line. If the
gateway died first, the hold lapses into a free receipt, and the line is open again.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import connection, transaction
from django.db.models import F

from draftline.batches.models import Batch, Line
from draftline.batches.reading import Request
from draftline.core.request_ids import new_request_id
from draftline.usage.models import Receipt
from draftline_billing import sql
from draftline_billing.database import database_now, execute, update_rows

LEASE = timedelta(seconds=20)
_SUMS = ("cost_nanos", "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "slot_ms")
_ATTEMPT = "id = %s AND request_id = %s"

Additions = defaultdict[int, Counter[str]]  # to the figures of batches, by their ids


class Attempt(NamedTuple):
    """One lease of a line."""

    line_id: int
    request_id: str
    custom_id: str
    body: bytes
    gave_way: int
    failures: int
    least_nanos: int


def insert(batch: Batch, requests: Collection[Request]) -> None:
    """Store a batch's requests as open lines. The ORM would take longer over it than checking them does."""
    text = """INSERT INTO batches_line
        (batch_id, due_at, number, custom_id, body, state, request_id, gave_way, failures, least_nanos, status_code,
            answer)
        VALUES (%s, %s, %s, %s, %s, 'open', '', 0, 0, 0, 0, %s)"""
    due_at = connection.ops.adapt_datetimefield_value(batch.created_at)
    with connection.cursor() as cursor:
        cursor.executemany(text, [(batch.pk, due_at, *request, b"") for request in requests])


@transaction.atomic
def lease(batch_id: int, most: int) -> list[Attempt]:
    """Lease a batch's first lines that nobody has, unless it has stopped."""
    now = database_now()
    rows = sql.run_with_blobs(
        f"""SELECT id, custom_id, body, gave_way, failures, least_nanos FROM batches_line
        WHERE batch_id = %s AND state = 'open' AND due_at <= %s
            AND EXISTS (SELECT 1 FROM batches_batch WHERE id = %s AND status = 'in_progress' AND expires_at > %s)
        ORDER BY number LIMIT %s {"FOR UPDATE SKIP LOCKED" if sql.is_postgres() else ""}""",
        *(batch_id, now, batch_id, now, most),
    )
    attempts = [Attempt(pk, new_request_id(), *rest) for pk, *rest in rows]
    leased = [sql.new_row(Line, id=each.line_id, request_id=each.request_id, due_at=now + LEASE) for each in attempts]
    update_rows(leased, ("request_id", "due_at"))
    return attempts


def renew(request_ids: Mapping[int, str]) -> None:
    """Extend the leases of these lines' attempts."""
    text = "UPDATE batches_line SET due_at = %s WHERE id IN %s AND request_id IN %s"
    execute(text, database_now() + LEASE, list(request_ids), list(request_ids.values()))


def keep(attempt: Attempt, answer: bytes) -> bool:
    """Store an answer that is about to be charged. Returns False, and then it must not be, if the lease was lost."""
    text = f"""UPDATE batches_line SET state = 'answered', status_code = 200, answer = %s
        WHERE {_ATTEMPT} AND state IN ('open', 'answered') RETURNING id"""
    return bool(sql.run_with_blobs(text, answer, attempt.line_id, attempt.request_id))


def fail(attempt: Attempt, status_code: int, error: bytes, additions: Additions) -> None:
    text = f"""UPDATE batches_line SET state = 'failed', status_code = %s, answer = %s
        WHERE {_ATTEMPT} AND state = 'open' RETURNING batch_id"""
    for (batch_id,) in sql.run_with_blobs(text, status_code, error, attempt.line_id, attempt.request_id):
        additions[batch_id].update(failed=1, size=len(error))


def put_back(attempt: Attempt, due_at: datetime) -> None:
    """End a lease, and store what its attempt has learnt."""
    execute(
        f"""UPDATE batches_line SET request_id = '', due_at = %s, gave_way = %s, failures = %s, least_nanos = %s
        WHERE {_ATTEMPT} AND state = 'open'""",
        *(due_at, attempt.gave_way, attempt.failures, attempt.least_nanos, attempt.line_id, attempt.request_id),
    )


def confirm(line_ids: Collection[int], additions: Additions) -> None:
    """Of these lines, complete or reopen those that are answered and have been settled."""
    settled = execute(
        f"""SELECT line.id, line.request_id, outcome, LENGTH(answer), {", ".join(f"receipt.{name}" for name in _SUMS)}
        FROM batches_line AS line LEFT JOIN usage_receipt AS receipt ON receipt.request_id = line.request_id
        WHERE line.id IN %s AND state = 'answered'
            AND NOT EXISTS (SELECT 1 FROM billing_hold AS hold WHERE hold.id = line.request_id)""",
        line_ids,
    )
    # A closed hold has a receipt, unless an outage has outlasted the time for which receipts are kept.
    charged = {row[0]: row for row in settled if row[2] in (Receipt.Outcome.COMPLETED, None)}
    these = "WHERE id IN %s AND request_id IN %s AND state = 'answered'"
    if charged:
        completing = f"UPDATE batches_line SET state = 'completed' {these} RETURNING id, batch_id"
        for line_id, batch_id in execute(completing, list(charged), [row[1] for row in charged.values()]):
            size, *sums = charged[line_id][3:]
            additions[batch_id].update(
                dict(zip(_SUMS, (each or 0 for each in sums), strict=True)), completed=1, size=size
            )
    if free := {row[0]: row[1] for row in settled if row[0] not in charged}:
        execute(f"UPDATE batches_line SET state = 'open', request_id = '' {these}", list(free), list(free.values()))


def add(additions: Additions) -> None:
    """Add to batches' figures. It comes last in its transaction, as every gateway wants those rows."""
    for batch_id, figures in sorted(additions.items()):
        Batch.objects.filter(pk=batch_id).update(**{name: F(name) + amount for name, amount in figures.items()})


def confirm_abandoned(batch_ids: Collection[int]) -> None:
    """Confirm the lines whose gateways stored their answers and then went silent."""
    overdue = Line.objects.filter(batch__in=batch_ids, state=Line.State.ANSWERED, due_at__lte=database_now())
    if line_ids := list(overdue.values_list("pk", flat=True)):
        with transaction.atomic():
            confirm(line_ids, additions := Additions(Counter))
            add(additions)
