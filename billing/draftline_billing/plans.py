"""Prepared statements, for the few connections that run the same SQL for every request.

PostgreSQL takes longer to parse and plan a request's statements than to run them.
"""

import itertools
import re
import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from django.db import connection

# A plan that was made for a small table would read all of it, however it had grown since.
REPLAN_SECONDS = 5
# A kept plan is made for sets of ten. A far larger set needs one of its own, and is worth it.
LARGEST_SET = 32

_kept: WeakKeyDictionary[Any, "Plans"] = WeakKeyDictionary()  # by psycopg's connection


class Plans:
    def __init__(self) -> None:
        self._calls: dict[str, str] = {}
        self._planned_at = time.monotonic()

    def calls(self, cursor: Any, statements: Sequence[tuple[str, Sequence[Any]]]) -> list[str]:
        """For each statement's text and values, the text that runs it as a prepared statement."""
        if (now := time.monotonic()) > self._planned_at + REPLAN_SECONDS:
            self._planned_at = now
            cursor.execute("DISCARD PLANS")
        return [self._calls.get(text) or self._prepare(cursor, text, len(values)) for text, values in statements]

    def _prepare(self, cursor: Any, text: str, marks: int) -> str:
        call = text
        if marks:  # which leaves out BEGIN and its like
            name, numbers = f"kept_{len(self._calls)}", itertools.count(1)
            cursor.execute(f"PREPARE {name} AS " + re.sub("%s", lambda _: f"${next(numbers)}", text), ())
            call = f"EXECUTE {name}({', '.join(['%s'] * marks)})"
        self._calls[text] = call
        return call


def keep() -> None:
    """Have this thread's new connection keep its plans, if it has a session of PostgreSQL's to itself.

    A pooler may give each transaction another session. It shows itself by giving a process id of its own making.
    """
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            if cursor.fetchone()[0] == connection.connection.info.backend_pid:
                cursor.execute("SET plan_cache_mode = force_generic_plan")
                _kept[connection.connection] = Plans()


def of(raw_connection: Any) -> Plans | None:
    return _kept.get(raw_connection)
