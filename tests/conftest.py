"""The installations, servers and people that tests are about."""

import asyncio
import os
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from django.test import TransactionTestCase
from hypothesis import settings as hypothesis_settings

from tests.support import database, programs
from tests.support.migrated import put_migrated_sqlite
from tests.support.people import person
from tests.support.selection import processes_allowed
from tests.support.stores import Postgres, Redis

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
# Hypothesis also draws on the constants in whatever source is imported, which depends on what a worker ran before.
patch("hypothesis.internal.conjecture.providers.is_local_module_file", lambda _: False).start()


@pytest.fixture(scope="session")
def django_db_setup(pytestconfig, django_db_blocker):
    """In place of pytest-django's, which migrates at every start and leaves no permissions or tiers after a flush."""
    with django_db_blocker.unblock(), processes_allowed():
        is_production = pytestconfig.getoption("--stores") == "production"
        reset = database.set_up_postgres(pytestconfig.postgres) if is_production else database.set_up_sqlite()
    with patch.object(TransactionTestCase, "_fixture_teardown", staticmethod(reset)):
        yield


@pytest.fixture(scope="session", autouse=True)
def _hurry_uvicorn():
    """A server in a test's thread would otherwise sleep for a fifth of a second as it stops."""
    hurried = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
    with patch("uvicorn.server.asyncio", hurried):
        yield


@pytest.fixture(autouse=True)
def _restore_variables():
    """A command that runs in this process sets variables, as `--data-dir` does, which no later test may inherit."""
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():  # `patch.dict` would first clear them all, under running servers
        del os.environ[name]
    os.environ.update(before)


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
def migrated(environment):
    """Spares a test on SQLite the seconds of its first migration."""
    if "DATABASE_URL" not in environment:
        put_migrated_sqlite(environment["DRAFTLINE_DATA_DIR"])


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
    return person("owner@example.com")


@pytest.fixture
def developer(owner):
    return person("developer@example.com", joins=owner.organisation)


@pytest.fixture
def bookkeeper(owner):
    return person("billing@example.com", joins=owner.organisation, role="billing")


@pytest.fixture
def stranger(db):
    return person("stranger@example.org")


@pytest.fixture
def staff(db):
    return person("staff@example.com", is_staff=True, is_superuser=True)
