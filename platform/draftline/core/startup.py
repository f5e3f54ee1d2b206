"""Setting Django up and migrating the database, which each process does first."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from draftline.core import data_dir, environment
from draftline.core.errors import DraftlineError

_MIGRATION_LOCK = int.from_bytes(b"draftmig")  # any number that no other program on the database uses


def set_up_django() -> None:
    """Prepare the data folder, load Django and give it its secret key."""
    data_dir.prepare()
    load_django()
    if not environment.text("DRAFTLINE_SECRET_KEY"):
        settings.SECRET_KEY = data_dir.stored_secret_key()


def load_django() -> None:
    """Load Django's settings and apps. It writes nothing, so `--help` can call it."""
    if apps.ready:
        return
    os.environ["DJANGO_SETTINGS_MODULE"] = "draftline.server.settings"
    # Importing makes many objects and next to no garbage, and collecting would be a tenth of a command's time.
    gc.disable()
    try:
        django.setup()
    finally:
        gc.freeze()  # nor need it be scanned later, or at exit
        gc.enable()


def borrow_worker_key() -> None:
    """Use the worker key of a running `draftline up`, if none is set. Call it before Django is set up."""
    if not os.environ.get("DRAFTLINE_WORKER_API_KEY") and data_dir.worker_key_path().is_file():
        os.environ["DRAFTLINE_WORKER_API_KEY"] = data_dir.worker_key_path().read_text()


def migrate() -> int:
    """Bring the database up to date. Returns the number of migrations applied."""
    with _only_migrator():
        pending = pending_migrations()
        if pending:
            call_command("migrate", interactive=False, verbosity=0)
        call_command("createcachetable", verbosity=0)
    return pending


def open_database() -> None:
    """Set Django up on a database that is up to date.

    The embedded database is ours alone, so it is migrated on the spot. A shared one is migrated only on request.
    """
    set_up_django()
    if not pending_migrations():
        return
    if connection.vendor != "sqlite":
        raise DraftlineError("The database is not up to date. Run `draftline migrate` first.")
    migrate()


@contextmanager
def _only_migrator() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with FileLock(data_dir.path() / "migrate.lock"):
            yield
        return
    # Other hosts share the database but not the data folder. A statement that waited for the lock would hold a
    # snapshot, for which the holder's CREATE INDEX CONCURRENTLY would wait in turn.
    while not _advisory("pg_try_advisory_lock"):
        time.sleep(0.2)
    try:
        yield
    except BaseException:
        connection.close()  # it frees the lock, and works on a broken connection too
        raise
    _advisory("pg_advisory_unlock")


def _advisory(function: str) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s)", [_MIGRATION_LOCK])
        return bool(cursor.fetchone()[0])


def pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))
