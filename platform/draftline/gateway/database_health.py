"""Whether this process can use its database. Probes ask in the background, so the answer is read from memory.

One probe writes, on a connection that it keeps, as the threads that serve API calls do. The other opens a new
connection, as each page does. Neither touches a wallet or queues behind requests, so a busy gateway is not down.
"""

import asyncio
import logging
import secrets
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from django.conf import settings
from django.db import connection, transaction

from draftline.core import metrics
from draftline.core.errors import database_unavailable
from draftline.gateway.database import write_turn
from draftline.gateway.lookups import Lookups
from draftline.gateway.metering.commits import Committer
from draftline_billing.database import execute

WRITE_SECONDS, CONNECT_SECONDS = 0.5, 1.0  # between probes
ATTEMPTS, RETRY_SECONDS = 3, 0.15  # one failure may be only a stale connection
# Silence is counted in the event loop's ticks, so that a pause of this process is not blamed on the database.
TICK_SECONDS = 0.1
# A write to SQLite queues behind any other, such as a long sweep's.
SILENT_TICKS = {"postgresql": 11, "sqlite": 50}
BATCH_TICKS = 4  # added to that limit for a batch of commits or lookups
REPLACED_AFTER_TICKS = 50  # past that limit, a probe is replaced, as only its own connection may be hung
_SILENT = "It does not answer."
SPARE_KILOBYTES = 96  # more than PostgreSQL's least work_mem, so that it goes to disk

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


def try_writing() -> None:
    """Commit a write that leaves nothing behind, and take some new disk space. Raises DatabaseError or OSError.

    A row alone would fit in pages that the database already has, long after its disk was full.
    """
    table, key = settings.CACHES["default"]["LOCATION"], f"probe:{secrets.token_hex(8)}"
    insert = f"INSERT INTO {table} (cache_key, value, expires) VALUES (%s, '', CURRENT_TIMESTAMP)"
    delete = f"DELETE FROM {table} WHERE cache_key = %s"
    if connection.vendor == "sqlite":
        with write_turn(), transaction.atomic():
            execute(insert, key)
            execute(delete, key)
        with tempfile.TemporaryFile(dir=Path(connection.settings_dict["NAME"]).parent) as spare:
            spare.write(bytes(SPARE_KILOBYTES * 1024))
    else:
        spill = f"SELECT count(*) FROM unnest(array_fill(repeat('x', 1024), ARRAY[{SPARE_KILOBYTES}]))"
        # One message is one transaction, which a freeze of this process cannot leave open.
        execute(f"SET LOCAL work_mem = 64; SET LOCAL temp_tablespaces = ''; {insert}; {delete}; {spill}", key, key)


def _try_connecting() -> None:
    connection.ensure_connection()
    connection.close()


class _Probe(threading.Thread):
    """A thread that repeats a check. It is a daemon, since the check may hang for as long as the database does."""

    def __init__(self, check: Callable[[], None], seconds: float, error: str = "") -> None:
        super().__init__(name=check.__name__, daemon=True)
        self.error = error  # once it has failed `ATTEMPTS` times in a row
        self.has_result = threading.Event()
        self.attempt: object | None = None  # stands for the attempt that is under way
        self.stopping = threading.Event()
        self._check, self._seconds = check, seconds
        self.start()

    def run(self) -> None:
        failures = 0
        while not self.stopping.is_set():
            self.attempt = object()
            try:
                self._check()
                failures, self.error = 0, ""
            except Exception as error:
                connection.close()
                if (failures := failures + 1) >= ATTEMPTS:
                    self.error = " ".join(str(error).split()) or type(error).__name__
            self.attempt, is_settled = None, not 0 < failures < ATTEMPTS
            if is_settled:
                self.has_result.set()
            self.stopping.wait(self._seconds if is_settled else RETRY_SECONDS)
        connection.close()


class _Silence:
    """Counts the ticks for which one piece of work has been under way."""

    _work: object = None
    _ticks = 0

    def ticks(self, work: object) -> int:
        self._ticks, self._work = self._ticks + 1 if work and work == self._work else 0, work
        return self._ticks


class DatabaseHealth:
    def __init__(self, committer: Committer, lookups: Lookups) -> None:
        self.fault = ""  # for the log; empty while all is well
        self.takes_writes = True  # API calls need only this, so they go on while pages can get no connection
        self._committer, self._most_silent_ticks = committer, SILENT_TICKS[connection.vendor]
        self._writing, self._connecting = _Probe(try_writing, WRITE_SECONDS), _Probe(_try_connecting, CONNECT_SECONDS)
        self._lookups = lookups
        self._replaced: _Probe | None = None
        self._probing, self._committing, self._looking_up = _Silence(), _Silence(), _Silence()
        self._down = asyncio.Event()

    async def start(self) -> None:
        """Wait for a first verdict, so that a gateway is never ready before it has written."""
        while not self.fault and not await asyncio.to_thread(self._writing.has_result.wait, TICK_SECONDS):
            await self.tick()
        await self.tick()

    async def close(self) -> None:
        for probe in (self._writing, self._connecting):
            probe.stopping.set()
        for probe in (self._writing, self._connecting):
            await asyncio.to_thread(probe.join, 1)

    async def tick(self) -> None:
        """Judge by the probes' latest results. A slow probe is no fault while money is being committed."""
        probing = self._probing.ticks(self._writing.attempt and (self._writing.attempt, self._committer.commits))
        # Every call waits for these two, and a lock on one of their tables would not stop the probe.
        batch = max(
            self._committing.ticks(self._committer.busy_since), self._looking_up.ticks(self._lookups.busy_since)
        )
        is_silent = max(probing, batch - BATCH_TICKS) >= self._most_silent_ticks
        write_fault = _SILENT if is_silent else self._writing.error
        if probing > self._most_silent_ticks + REPLACED_AFTER_TICKS and not (
            self._replaced and self._replaced.is_alive()
        ):
            self._writing.stopping.set()
            self._replaced, self._writing = self._writing, _Probe(try_writing, WRITE_SECONDS, _SILENT)
        fault = write_fault or self._connecting.error
        if fault and not self.fault:
            logger.error("The database is down: %s", fault)
        elif self.fault and not fault:
            logger.warning("The database is back.")
        self.fault, self.takes_writes = fault, not write_fault
        metrics.DATABASE_DOWN.set(bool(fault))
        (self._down.set if fault else self._down.clear)()

    async def unless_down(self, work: Awaitable[Result]) -> Result:
        """The result of `work`, or a 503 as soon as the database is known to be down. It is then cancelled."""
        working, going_down = asyncio.ensure_future(work), asyncio.create_task(self._down.wait())
        try:
            await asyncio.wait([working, going_down], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise database_unavailable()
            return working.result()
        finally:
            working.cancel()
            going_down.cancel()
