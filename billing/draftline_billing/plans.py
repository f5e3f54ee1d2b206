"""Prepared statements, for the few connections that run the same SQL for every request.

PostgreSQL takes longer to parse and plan a request's statements than to run them. Django's and psycopg's cursors take
as long again, so these go straight to libpq.
"""

import itertools
import re
import time
from collections.abc import Sequence
from typing import Any

import psycopg
from django.db import connections
from psycopg import generators, pq
from psycopg.adapt import Transformer

# A plan that was made for a small table would read all of it, however it had grown since.
REPLAN_SECONDS = 5
# A kept plan is made for sets of ten. A far larger set needs one of its own, and is worth it.
LARGEST_SET = 32

_TIME = psycopg.postgres.types["timestamptz"].oid


class Plans:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._escaping = connection, pq.Escaping(connection.pgconn)
        self._calls: dict[str, bytes] = {}
        self._planned_at = time.monotonic()
        context, in_c = connection.cursor(), psycopg.adapters.get_loader(_TIME, pq.Format.TEXT)
        assert in_c
        context.adapters.register_loader(_TIME, in_c)  # Django's own is in Python
        self._transformer = Transformer(context)

    def run(self, statements: Sequence[tuple[str, Sequence[object]]]) -> list[list[tuple[Any, ...]]]:
        """The rows of each statement, given as its text and its values. They share one round trip.

        A text with values must be one statement, in which each mark stands where its type can be inferred.
        """
        if (now := time.monotonic()) > self._planned_at + REPLAN_SECONDS:
            self._planned_at = now
            self._connection.execute("DISCARD PLANS")
        calls = [
            (self._calls.get(text) or self._prepare(text, len(values))) % tuple(map(self._literal, values))
            for text, values in statements
        ]
        pgconn = self._connection.pgconn
        pgconn.send_query(b"; ".join(calls))
        return [*map(self._rows, self._connection.wait(generators.execute(pgconn)))]

    def _prepare(self, text: str, marks: int) -> bytes:
        call = text
        if marks:  # which leaves out BEGIN and its like
            name, numbers = f"kept_{len(self._calls)}", itertools.count(1)
            self._connection.execute(f"PREPARE {name} AS " + re.sub("%s", lambda _: f"${next(numbers)}", text), ())
            call = f"EXECUTE {name}({', '.join(['%s'] * marks)})"
        return self._calls.setdefault(text, call.encode())

    def _literal(self, value: object) -> bytes:
        if "\0" in (text := str(value)):  # libpq would cut it short
            raise psycopg.DataError("PostgreSQL's text cannot hold a NUL.")
        return self._escaping.escape_literal(text.encode())

    def _rows(self, result: pq.abc.PGresult) -> list[tuple[Any, ...]]:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)


def keep() -> None:
    """Have this thread's new connection keep its plans, if it has a session of PostgreSQL's to itself.

    A pooler may give each transaction another session. It shows itself by giving a process id of its own making.
    """
    database = connections["default"]
    if database.vendor == "postgresql":
        with database.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            if cursor.fetchone()[0] == (raw := database.connection).info.backend_pid:
                cursor.execute("SET plan_cache_mode = force_generic_plan")
                raw.plans = Plans(raw)


def kept_by(raw: Any) -> Plans | None:
    """A psycopg connection's plans. It cannot use them while it is psycopg's task to begin a transaction."""
    return raw.plans if hasattr(raw, "plans") and raw.autocommit else None
