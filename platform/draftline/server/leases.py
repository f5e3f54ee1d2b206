"""Leases, which keep a job from running in two processes at once.

A lease is a row, so it needs neither a session's lock nor an open transaction, and works behind PgBouncer.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any

from django.db import Error, connection

from draftline.outbox.models import JobLease
from draftline_billing.database import database_now, execute

LEASE_SECONDS = 30.0  # how long a job waits for a process that was killed in the middle of it
_RENEWALS = 6  # in that time

_TAKE = f"""
    INSERT INTO {JobLease._meta.db_table} AS lease (job, holder, ends_at) VALUES (%s, %s, %s)
    ON CONFLICT (job) DO UPDATE SET holder = excluded.holder, ends_at = excluded.ends_at WHERE lease.ends_at < %s
    RETURNING job
"""

logger = logging.getLogger(__name__)


class _LeaseLost(BaseException):
    """Not an `Exception`, because a sweep goes on to its next row after one of those."""


class _Lease:
    def __init__(self, job: str) -> None:
        self._job, self._holder = job, uuid.uuid4().hex
        self._row = JobLease.objects.filter(job=job, holder=self._holder)
        self._sure_until = time.monotonic() + LEASE_SECONDS
        self._is_released = threading.Event()

    def take(self) -> bool:
        now = database_now()
        return bool(execute(_TAKE, self._job, self._holder, now + timedelta(seconds=LEASE_SECONDS), now))

    def keep(self) -> None:
        while not self._is_released.wait(LEASE_SECONDS / _RENEWALS):
            asked_at = time.monotonic()
            with suppress(Error), closing(connection):  # this thread's
                if self._row.update(ends_at=database_now() + timedelta(seconds=LEASE_SECONDS)):
                    self._sure_until = asked_at + LEASE_SECONDS

    def guard(self, run: Callable[..., Any], *statement: Any) -> Any:
        """Stops a job at its next statement if another process may have its lease, as after a long freeze."""
        if time.monotonic() > self._sure_until:
            raise _LeaseLost
        return run(*statement)

    def release(self) -> None:
        self._is_released.set()
        with suppress(Error):  # then it runs out
            self._row.delete()


def run_alone(name: str, job: Callable[[], object]) -> None:
    """Run a job, unless another process is running it."""
    if not (lease := _Lease(name)).take():
        return
    threading.Thread(target=lease.keep, name="lease", daemon=True).start()
    try:
        with connection.execute_wrapper(lease.guard):
            job()
    except _LeaseLost:
        logger.warning("%s could not renew its lease, so it stopped. Its next run does the rest.", name)
    finally:
        lease.release()
