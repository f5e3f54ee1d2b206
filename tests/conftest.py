"""Chooses the stores that a run uses, and provides the people that tests are about."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import django
import pytest
from django.conf import settings
from hypothesis import settings as hypothesis_settings

from tests.support import programs
from tests.support.ledger import unguarded_ledger
from tests.support.stores import Postgres, Redis

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--stores",
        choices=["embedded", "production"],
        default="embedded",
        help="embedded: SQLite and the filesystem broker. production: a PostgreSQL and a Redis of the run's own.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # A developer's own settings must never aim a test at real data.
    for name in [name for name in os.environ if name.startswith("DRAFTLINE_") or name in ("DATABASE_URL", "REDIS_URL")]:
        del os.environ[name]
    folder = tempfile.TemporaryDirectory(prefix="draftline-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.update(
        DJANGO_SETTINGS_MODULE="draftline.settings", DRAFTLINE_DATA_DIR=folder.name, DRAFTLINE_SECRET_KEY="t" * 50
    )
    if config.getoption("--stores") == "production":
        _start_production_stores(config)
    else:
        # A file, unlike memory, can be shared with other threads and processes.
        settings.DATABASES["default"]["TEST"] = {"NAME": str(Path(folder.name) / "draftline.sqlite3")}
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # for speed
    django.setup()


def _start_production_stores(config):
    if not (programs.postgres_folder() and programs.redis_server()):
        message = "PostgreSQL or Redis is not installed, so the tests on them were not run. Install both to run them."
        pytest.exit(message, returncode=1 if os.environ.get("CI") else 0)
    config.postgres = Postgres(programs.postgres_folder())
    config.add_cleanup(config.postgres.close)
    config.redis = Redis(programs.redis_server())
    config.add_cleanup(config.redis.close)
    os.environ.update(DATABASE_URL=config.postgres.url(), REDIS_URL=config.redis.url)


@pytest.fixture(scope="session", autouse=True)
def _empty_the_ledger_between_tests():
    from django.db import connections

    operations = type(connections["default"].ops)
    flush = operations.execute_sql_flush

    def flush_unguarded(self, statements):
        with unguarded_ledger():
            flush(self, statements)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "execute_sql_flush", flush_unguarded)
        yield


@pytest.fixture
def environment(request, tmp_path):
    """The environment of a new, empty installation on this run's kind of stores, for `draftline` as a child."""
    variables = {**os.environ, "DRAFTLINE_DATA_DIR": str(tmp_path / "data")}
    del variables["DJANGO_SETTINGS_MODULE"], variables["DRAFTLINE_SECRET_KEY"]
    if request.config.getoption("--stores") == "production":
        request.config.redis.flush()
        variables["DATABASE_URL"] = request.config.postgres.new_database()
    return variables


@pytest.fixture
def own_postgres():
    """A PostgreSQL that the test may stop."""
    with closing(Postgres(programs.require(programs.postgres_folder(), "PostgreSQL"))) as server:
        yield server


@pytest.fixture
def own_redis():
    """A Redis that the test may stop."""
    with closing(Redis(programs.require(programs.redis_server(), "Redis"))) as server:
        yield server


@pytest.fixture
def owner(db):
    from tests.support.people import person

    return person("owner@example.com")


@pytest.fixture
def stranger(db):
    from tests.support.people import person

    return person("stranger@example.org")


@pytest.fixture
def staff(db):
    from tests.support.people import person

    return person("staff@example.com", is_staff=True, is_superuser=True)
