"""Setting Django up and migrating the database, which each process does first."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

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
    # Other hosts share the database but not the data folder. Behind a pooler only a transaction can hold a lock, and
    # migrations commit their own, so this one has a second connection. It must hold no snapshot, as a statement that
    # waited for the lock would: CREATE INDEX CONCURRENTLY would wait for that in turn.
    with closing(connection.copy()) as holder, holder.cursor() as cursor:
        while True:
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0")
            cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
            if cursor.fetchone()[0]:
                break
            cursor.execute("ROLLBACK")
            time.sleep(0.2)
        yield


def pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))
