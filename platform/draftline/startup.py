"""What a process does before it touches a model."""

import os

import django
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from draftline import data_dir
from draftline.errors import DraftlineError


def set_up_django() -> None:
    data_dir.prepare()
    os.environ["DJANGO_SETTINGS_MODULE"] = "draftline.settings"
    django.setup()


def migrate() -> int:
    """Bring the database up to date. Returns the number of migrations applied."""
    with FileLock(data_dir.path() / "migrate.lock"):
        pending = _pending_migrations()
        if pending:
            call_command("migrate", interactive=False, verbosity=0)
        call_command("createcachetable", verbosity=0)
    return pending


def open_database() -> None:
    """Set Django up on a database that is up to date.

    The embedded database is ours alone, so it is migrated on the spot. A shared one is migrated only on request.
    """
    set_up_django()
    if not _pending_migrations():
        return
    if connection.vendor != "sqlite":
        raise DraftlineError("The database is not up to date. Run `draftline migrate` first.")
    migrate()


def _pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))
