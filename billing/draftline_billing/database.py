"""The few things that SQLite and PostgreSQL spell differently, or that the ORM does slowly."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.db import connection, connections, models, transaction


def database_now() -> datetime:
    """The one clock that all processes share. SQLite's is this machine's own."""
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
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield


@contextmanager
def exclusive_transaction(name: str) -> Iterator[None]:
    """A transaction that waits for any other of the same name. On SQLite every transaction does."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(name.encode())])
        yield


def total(rows: models.QuerySet[Any], field_name: str) -> int:
    return int(rows.aggregate(total=models.Sum(field_name, default=0))["total"])


def insert_rows(rows: Sequence[models.Model]) -> None:
    """Like `bulk_create`, for rows with every value set. Adapting them one by one would be most of settling's cost."""
    if not rows:
        return
    meta, quote = rows[0]._meta, connection.ops.quote_name
    if connection.vendor != "postgresql":
        meta.model._default_manager.bulk_create(rows)
        return
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    records = [{field.column: getattr(row, field.attname) for field in fields} for row in rows]
    table, columns = quote(meta.db_table), ", ".join(quote(str(field.column)) for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({columns}) SELECT {columns} FROM json_populate_recordset(NULL::{table}, %s) "
            f"RETURNING {quote(str(meta.pk.column))}",
            [msgspec.json.encode(records).decode()],
        )
        for row, (pk,) in zip(rows, cursor.fetchall(), strict=True):
            row.pk, row._state.adding, row._state.db = pk, False, connection.alias


def update_rows(rows: Sequence[models.Model], field_names: Sequence[str]) -> None:
    """Like `bulk_update`, whose CASE expressions cost about a millisecond a row to build."""
    if not rows:
        return
    database = connections["default"]
    meta, quote = rows[0]._meta, database.ops.quote_name
    fields: list[Any] = [*map(meta.get_field, field_names), meta.pk]
    *assignments, where = (f"{quote(field.column)} = %s" for field in fields)
    values = [[field.get_db_prep_save(getattr(row, field.attname), database) for field in fields] for row in rows]
    with database.cursor() as cursor:
        cursor.executemany(f"UPDATE {quote(meta.db_table)} SET {', '.join(assignments)} WHERE {where}", values)
