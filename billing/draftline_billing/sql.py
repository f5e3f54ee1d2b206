"""Raw SQL statements that work on whole sets of rows, and share one round trip to the database.

On PostgreSQL a set is one parameter, so neither a statement's text nor the number of statements grows with it. SQLite
runs in this process, so it has no round trips to save.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
import psycopg
from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState

from draftline_billing import plans


class Clock(Enum):
    NOW = "clock_timestamp()"


Row = TypeVar("Row", bound=models.Model)
Rows = list[tuple[Any, ...]]
Value = int | str | bytes | date | Clock | Collection[int] | Collection[str]
Additions = Mapping[tuple[Any, ...], Mapping[str, int]]

# A process that freezes while it holds locks loses them after this long. It is set in each transaction, since behind a
# pooler a session's settings would pass to other clients.
LIMIT_IDLING = "SET LOCAL idle_in_transaction_session_timeout = '10s'"

_SCALAR = int | str | bytes | date
_MARK = re.compile(r"(?:(NOT )?IN )?%s")


class Statement(NamedTuple):
    """SQL with the values for its `%s` marks. A collection fills the mark of an `IN %s`."""

    text: str
    values: Sequence[Any] = ()
    read: Callable[[Rows], Any] | None = None  # makes its result from its rows
    is_repeated: bool = False  # on SQLite, `values` may hold a list of values for each run


def is_postgres() -> bool:
    return _vendor() == "postgresql"


def run_together(statements: Sequence[Statement]) -> list[Any]:
    """Run statements in order, and return their results. In READ COMMITTED each still takes its own snapshot."""
    if not statements:
        return []
    database = connections["default"]
    with database.wrap_database_errors:
        results = (_run_on_postgres if is_postgres() else _run_on_sqlite)(database, statements)
    return [each.read(rows) if each.read else rows for each, rows in zip(statements, results, strict=True)]


def run_with_blobs(text: str, *values: Value) -> Rows:
    """Run a statement that sends or reads megabytes.

    Django's cursor would spell them in hexadecimal, which keeps the GIL for a tenth of a second.
    """
    statement, database = Statement(text, values), connections["default"]
    if not is_postgres():
        rows: Rows = run_together([statement])[0]
        return rows
    database.ensure_connection()
    with database.wrap_database_errors, psycopg.Cursor(database.connection) as cursor:
        return cursor.execute(*_for_postgres(statement), binary=True, prepare=False).fetchall()


@contextmanager
def bundled_transaction() -> Iterator[tuple[list[Statement], list[Statement]]]:
    """Like `atomic`, but it yields the statements that begin and commit it, to run with its first and last ones."""
    database = connections["default"]
    is_ours = is_postgres() and database.get_autocommit()
    with transaction.atomic():
        if is_ours:
            database.connection.autocommit = True  # or psycopg would begin it, in a round trip of its own
        yield ([Statement("BEGIN"), Statement(LIMIT_IDLING)], [Statement("COMMIT")]) if is_ours else ([], [])


def new_row(model: type[Row], /, **values: Any) -> Row:
    """Like `model(**values)`, at a fraction of its cost. A reference is given by its id."""
    constants, factories = _defaults(model)
    return _row(model, constants | {name: make() for name, make in factories if name not in values} | values)


def select(model: type[Row], condition: str, *values: Value, but: str = "") -> Statement:
    """A statement whose result is like `filter`'s. The field named by `but` is deferred."""
    text, read = _reading(model, but)
    return Statement(f"{text} WHERE {condition}", values, read)


def insert(rows: Sequence[models.Model], *, numbered: bool = False) -> list[Statement]:
    """Like `bulk_create`, for rows with every value set. If `numbered`, they get their ids when it has run."""
    if not rows:
        return []
    meta = rows[0]._meta
    names = _inserted_names(meta.model)

    def number(ids: Rows) -> None:
        for row, (pk,) in zip(rows, ids, strict=True):
            row.pk = pk

    text, values = _insertion(meta.model, names), _values_of(rows, names)
    if not numbered:
        return [Statement(text, values, is_repeated=True)]
    if is_postgres():
        return [Statement(f"{text} RETURNING id", values, number)]
    newest = f"SELECT id FROM {meta.db_table} ORDER BY id DESC LIMIT %s"  # no one else can be writing
    return [Statement(text, values, is_repeated=True), Statement(newest, [len(rows)], lambda ids: number(ids[::-1]))]


def update(rows: Sequence[models.Model], names: Sequence[str]) -> list[Statement]:
    """Like `bulk_update`."""
    if not rows:
        return []
    table, values = rows[0]._meta.db_table, _values_of(rows, (*names, "id"))
    if not is_postgres():
        changes = ", ".join(f'"{name}" = %s' for name in names)
        return [Statement(f"UPDATE {table} SET {changes} WHERE id = %s", values, is_repeated=True)]
    changes = ", ".join(f'"{name}" = new."{name}"' for name in names)
    # The ids are repeated for the planner, which would take the JSON for 100 rows and read the whole table.
    where = "new.id = old.id AND old.id IN %s"
    text = f"UPDATE {table} AS old SET {changes} FROM {_records(table)} AS new WHERE {where}"
    return [Statement(text, [*values, [row.pk for row in rows]])]


def add(model: type[models.Model], unique: Sequence[str], sums: Sequence[str], additions: Additions) -> list[Statement]:
    """Add to the rows that have these `unique` columns, or make them."""
    if not additions:
        return []
    names, table = (*unique, *sums), model._meta.db_table
    rows = [(*cell, *(amounts[name] for name in sums)) for cell, amounts in additions.items()]
    if is_postgres():
        values: Sequence[Any] = [_json([dict(zip(names, row, strict=True)) for row in rows])]
    else:
        values = [[each.isoformat() if isinstance(each, date) else each for each in row] for row in rows]
    changes = ", ".join(f'"{name}" = {table}."{name}" + excluded."{name}"' for name in sums)
    text = f"{_insertion(model, names)} ON CONFLICT ({_quoted(unique)}) DO UPDATE SET {changes}"
    return [Statement(text, values, is_repeated=True)]


def _run_on_postgres(database: BaseDatabaseWrapper, statements: Sequence[Statement]) -> list[Rows]:
    spelt, results = [*map(_for_postgres, statements)], list[Rows]()
    if (kept := plans.kept_by(database.connection)) and _has_small_sets(statements):
        return kept.run(spelt)
    with database.cursor() as cursor:
        cursor.execute("; ".join(text for text, _ in spelt), [value for _, values in spelt for value in values])
        raw: Any = cursor.cursor
        for _ in statements:
            results.append([] if raw.rownumber is None else raw.fetchall())
            raw.nextset()
    return results


def _run_on_sqlite(database: BaseDatabaseWrapper, statements: Sequence[Statement]) -> list[Rows]:
    results = []
    with database.cursor() as cursor:
        for statement in statements:
            if statement.is_repeated:
                cursor.executemany(statement.text, statement.values)
            else:
                cursor.execute(*_for_sqlite(statement))
            results.append(cursor.fetchall())
    return results


def _has_small_sets(statements: Sequence[Statement]) -> bool:
    sets = (value for each in statements for value in each.values if not isinstance(value, (Clock, _SCALAR)))
    return all(len(each) <= plans.LARGEST_SET for each in sets)


def _for_postgres(statement: Statement) -> tuple[str, list[Any]]:
    kinds, values = "", []
    for value in statement.values:
        if value is Clock.NOW:
            kinds += "c"
        elif isinstance(value, _SCALAR):
            kinds += "v"
            values.append(value.isoformat() if type(value) is date else value)
        else:
            kinds += "s"
            values.append(_array(value))
    return _spelt(statement.text, kinds), values


def _for_sqlite(statement: Statement) -> tuple[str, list[Any]]:
    kinds, values = "", list[Any]()
    for value in statement.values:
        kinds += "v" if isinstance(value, _SCALAR) else "s"
        if isinstance(value, datetime):
            values.append(connections["default"].ops.adapt_datetimefield_value(value))
        elif isinstance(value, date):
            values.append(value.isoformat())
        else:
            values.append(value if isinstance(value, _SCALAR) else _json(list(value)))
    return _spelt(statement.text, kinds), values


@lru_cache(maxsize=512)
def _spelt(text: str, kinds: str) -> str:
    """The text in this database's dialect. `kinds` has a letter for each mark: a value, a set or the clock."""
    remaining = iter(kinds)

    def spell(mark: re.Match[str]) -> str:
        if (kind := next(remaining)) == "s" and is_postgres():
            return "<> ALL(%s)" if mark[1] else "= ANY(%s)"
        return mark[0] % {"v": "%s", "s": "(SELECT value FROM json_each(%s))", "c": Clock.NOW.value}[kind]

    return _MARK.sub(spell, text)


def _array(values: Collection[int] | Collection[str]) -> str:
    """An array as text, which takes the type of the column that it is compared with. psycopg's own is far slower."""
    items = _json(list(values))[1:-1]
    if "\\" in items:  # only in their escapes do JSON and arrays differ
        items = ",".join('"' + str(each).replace("\\", "\\\\").replace('"', '\\"') + '"' for each in values)
    return "{" + items + "}"


def _values_of(rows: Sequence[models.Model], names: Sequence[str]) -> list[Any]:
    """The rows' values: one JSON document for PostgreSQL, and a list for each row for SQLite."""
    if is_postgres():
        return [_json([{name: values[name] for name in names} for values in map(vars, rows)])]
    database = connections["default"]
    fields: list[Any] = [*map(rows[0]._meta.get_field, names)]
    return [[field.get_db_prep_save(getattr(row, field.attname), database) for field in fields] for row in rows]


@cache
def _insertion(model: type[models.Model], names: tuple[str, ...]) -> str:
    table, columns = model._meta.db_table, _quoted(names)
    if is_postgres():
        return f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {_records(table)}"
    return f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(names))})"


@cache
def _inserted_names(model: type[models.Model]) -> tuple[str, ...]:
    return tuple(field.attname for field in model._meta.concrete_fields if field is not model._meta.auto_field)


@cache
def _reading(model: type[Row], but: str) -> tuple[str, Callable[[Rows], list[Row]]]:
    """A table's SELECT, and the function that makes model instances of its rows."""
    meta, ops = model._meta, connections["default"].ops
    fields = [field for field in meta.concrete_fields if field.name != but]
    names = [field.attname for field in fields]
    converters = [
        (name, column, convert)
        for name, column in zip(names, (field.get_col(meta.db_table) for field in fields), strict=True)
        for convert in ops.get_db_converters(column) + column.get_db_converters(connections["default"])
    ]

    def read(stored: Rows) -> list[Row]:
        rows = [dict(zip(names, values, strict=True)) for values in stored]
        for name, column, convert in converters:
            database = connections["default"]
            for values in rows:
                values[name] = convert(values[name], column, database)
        return [_row(model, values) for values in rows]

    return f"SELECT {_quoted([str(field.column) for field in fields])} FROM {meta.db_table}", read


@cache
def _defaults(model: type[models.Model]) -> tuple[dict[str, Any], list[tuple[str, Callable[[], Any]]]]:
    fields = model._meta.concrete_fields
    factories = [(field.attname, field.default) for field in fields if field.has_default() and callable(field.default)]
    return {field.attname: field.get_default() for field in fields}, factories


def _row(model: type[Row], values: dict[str, Any]) -> Row:
    """An instance made as unpickling makes one, without `__init__` and its signals."""
    row = model.__new__(model)
    row.__dict__ = values
    row._state = state = ModelState()
    state.adding, state.db = False, "default"
    return row


@cache
def _vendor() -> str:
    return connections["default"].vendor


def _records(table: str) -> str:
    return f"json_populate_recordset(NULL::{table}, %s)"


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
