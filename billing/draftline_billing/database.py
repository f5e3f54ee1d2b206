"""Database helpers, for what SQLite and PostgreSQL spell differently or the ORM does slowly."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from typing import Any

from django.db import connection, connections, models, transaction

from draftline_billing import sql
from draftline_billing.sql import LIMIT_IDLING, Additions, Row, Rows, Statement, Value, run_together


def database_now() -> datetime:
    """The time by the database's clock, which all processes share. With SQLite that is this machine's."""
    if connection.vendor == "sqlite":
        return datetime.now(UTC)
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        now: datetime = cursor.fetchone()[0]
    return now


@contextmanager
def snapshot() -> Iterator[None]:
    """Read the database as it stood at one instant, without holding up a writer."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "sqlite":
        sqlite: Any = connections["default"]
        sqlite.ensure_connection()
        # Our transactions take SQLite's one write lock as they begin. A reader needs none.
        mode, sqlite.transaction_mode = sqlite.transaction_mode, "DEFERRED"
        try:
            with transaction.atomic():
                yield
        finally:
            sqlite.transaction_mode = mode
    else:
        with transaction.atomic():
            with connection.cursor() as cursor:
                # PostgreSQL overrates the cost of a report's query, and takes longer to compile it than to run it.
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off")
            yield


@contextmanager
def exclusive_transaction(name: str) -> Iterator[None]:
    """A transaction that waits for any other of the same name. On SQLite every transaction does."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(name.encode())])
        yield


def limit_idling(run: Callable[..., Any], text: str, values: Any, many: bool, context: dict[str, Any]) -> Any:
    """A wrapper for `execute_wrapper`, which sends `LIMIT_IDLING` along with each transaction's first statement."""
    database = context["connection"]
    raw = database.connection
    if database.vendor != "postgresql" or raw.autocommit or raw.info.transaction_status.name != "IDLE":
        return run(text, values, many, context)
    if many:  # which cannot share its message
        raw.execute(LIMIT_IDLING)
        return run(text, values, many, context)
    result = run(f"{LIMIT_IDLING}; {text}", values, many, context)
    context["cursor"].nextset()
    return result


def total(rows: models.QuerySet[Any], field_name: str) -> int:
    return int(rows.aggregate(total=models.Sum(field_name, default=0))["total"])


def in_batches(rows: models.QuerySet[Any], *columns: str, size: int = 1000) -> Iterator[tuple[Any, ...]]:
    """The rows' columns, newest first. No cursor stays open, so a slow reader holds up no vacuum or checkpoint."""
    newest_first = rest = rows.order_by("-pk").values_list("pk", *columns)
    while batch := list(rest[:size]):
        yield from (row[1:] for row in batch)
        if len(batch) < size:
            return
        rest = newest_first.filter(pk__lt=batch[-1][0])


def execute(statement: str, *values: Value) -> Rows:
    """Run raw SQL, in which a collection fills the `%s` of an `IN %s`.

    It is for what every request runs: the ORM takes longer to build a statement than the database takes to run it.
    """
    rows: Rows = run_together([Statement(statement, values)])[0]
    return rows


def select_rows(model: type[Row], condition: str, *values: Value) -> list[Row]:
    """Like `filter`, through `execute`."""
    [rows] = run_together([sql.select(model, condition, *values)])
    return list(rows)


def add_to_rows(model: type[models.Model], unique: Sequence[str], sums: Sequence[str], additions: Additions) -> None:
    """Add to the rows that have these `unique` columns, or make them. The ORM's upsert can only replace a value."""
    run_together(sql.add(model, unique, sums, additions))


def update_rows(rows: Sequence[models.Model], field_names: Sequence[str]) -> None:
    """Like `bulk_update`, whose CASE expressions cost about a millisecond a row to build."""
    run_together(sql.update(rows, field_names))


def utc_today() -> date:
    return database_now().astimezone(UTC).date()
