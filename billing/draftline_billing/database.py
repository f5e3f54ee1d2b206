"""Database helpers, for what SQLite and PostgreSQL spell differently or the ORM does slowly."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from django.db import connection, connections, models, transaction

Row = TypeVar("Row", bound=models.Model)
Value = int | str | date | Collection[int] | Collection[str]

# A process that freezes while it holds locks loses them after this long. It is set in each transaction, since behind a
# pooler a session's settings would pass to other clients.
LIMIT_IDLING = "SET LOCAL idle_in_transaction_session_timeout = '10s'"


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


def limit_idling(run: Callable[..., Any], sql: str, values: Any, many: bool, context: dict[str, Any]) -> Any:
    """A wrapper for `execute_wrapper`, which sends `LIMIT_IDLING` along with each transaction's first statement."""
    database = context["connection"]
    raw = database.connection
    if database.vendor != "postgresql" or raw.autocommit or raw.info.transaction_status.name != "IDLE":
        return run(sql, values, many, context)
    if many:  # which cannot share its message
        raw.execute(LIMIT_IDLING)
        return run(sql, values, many, context)
    result = run(f"{LIMIT_IDLING}; {sql}", values, many, context)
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


def execute(statement: str, *values: Value) -> list[tuple[Any, ...]]:
    """Run raw SQL, in which a collection fills the `%s` of an `IN %s`.

    It is for what every request runs: the ORM takes longer to build a statement than the database takes to run it.
    """
    database = connections["default"]
    marks: list[str] = []
    flat: list[Any] = []
    for value in values:
        if isinstance(value, int | str | date):
            marks.append("%s")
            adapt: Any = database.ops.adapt_datetimefield_value if isinstance(value, datetime) else None
            flat.append(adapt(value) if adapt else value.isoformat() if isinstance(value, date) else value)
        else:
            marks.append(f"({', '.join(['%s'] * len(value)) or 'NULL'})")
            flat += value
    with database.cursor() as cursor:
        cursor.execute(statement % tuple(marks), flat)
        return cursor.fetchall() if cursor.description else []


def select_rows(model: type[Row], condition: str, *values: Value, lock: bool = False) -> list[Row]:
    """Like `filter`, through `execute`. Rows are locked in id order, which keeps two callers from deadlocking."""
    database = connections["default"]
    select, names, converters = _reading(model)
    locking = " ORDER BY id FOR NO KEY UPDATE" if lock and database.vendor == "postgresql" else ""
    rows = []
    for stored in map(list, execute(f"{select} WHERE {condition}{locking}", *values)):
        for index, column, convert in converters:
            stored[index] = convert(stored[index], column, database)
        rows.append(model.from_db(database.alias, names, stored))
    return rows


@cache
def _reading(model: type[models.Model]) -> tuple[str, list[str], list[tuple[int, Any, Any]]]:
    """What `select_rows` needs for a table: its SELECT, its fields' names and the ORM's converters."""
    database, meta = connections["default"], model._meta
    quote, fields = database.ops.quote_name, meta.concrete_fields
    converters = [
        (index, column, convert)
        for index, column in enumerate(field.get_col(meta.db_table) for field in fields)
        for convert in database.ops.get_db_converters(column) + column.get_db_converters(database)
    ]
    columns = ", ".join(quote(str(field.column)) for field in fields)
    return f"SELECT {columns} FROM {quote(meta.db_table)}", [field.attname for field in fields], converters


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


def add_to_rows(
    model: type[models.Model],
    unique: Sequence[str],
    sums: Sequence[str],
    additions: Mapping[tuple[Any, ...], Mapping[str, int]],
) -> None:
    """Add to the rows that have these `unique` columns, or make them. The ORM's upsert can only replace a value."""
    if not additions:
        return
    quote = connection.ops.quote_name
    table, names, added = quote(model._meta.db_table), list(map(quote, unique)), list(map(quote, sums))
    rows = [
        [*(each.isoformat() if isinstance(each, date) else each for each in cell), *(amounts[name] for name in sums)]
        for cell, amounts in additions.items()
    ]
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {table} ({', '.join(names + added)}) VALUES ({', '.join(['%s'] * len(rows[0]))}) "
            f"ON CONFLICT ({', '.join(names)}) "
            f"DO UPDATE SET {', '.join(f'{name} = {table}.{name} + excluded.{name}' for name in added)}",
            rows,
        )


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


def utc_today() -> date:
    return database_now().astimezone(UTC).date()
