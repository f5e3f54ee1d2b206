"""A pytest plugin that chooses a run's stores and sets Django up, before any conftest imports a model."""

import gc
import os
import tempfile
from pathlib import Path

import django
import pytest
from django.conf import settings

from tests.support import programs
from tests.support.commands import OUR_VARIABLES
from tests.support.stores import Postgres, Redis


def pytest_addoption(parser):
    parser.addoption(
        "--stores",
        choices=["embedded", "production"],
        default="embedded",
        help="embedded: SQLite and the filesystem broker. production: a PostgreSQL and a Redis of the run's own.",
    )
    parser.addoption(
        "--openai-description",
        type=Path,
        help="OpenAI's openapi.yaml. By default ../shared/specs/openai-openapi.yaml, from the main checkout.",
    )
    parser.addoption("--screenshots", type=Path, help="A folder for a picture of each page that tests/browser checks.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config):
    config = early_config
    # A developer's own settings must never aim a test at real data.
    for name in [name for name in os.environ if name.startswith((*OUR_VARIABLES, "AWS_"))]:
        del os.environ[name]
    folder = tempfile.TemporaryDirectory(prefix="draftline-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.update(
        DJANGO_SETTINGS_MODULE="draftline.server.settings",
        DRAFTLINE_DATA_DIR=folder.name,
        DRAFTLINE_SECRET_KEY="t" * 50,
        AWS_EC2_METADATA_DISABLED="true",
    )
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # several workers share the cores
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of children would compile the source again
    os.environ["DRAFTLINE_LOG_LEVEL"] = "warning"  # a server's thread may log its last request between two tests
    if config.known_args_namespace.stores == "production":
        _start_production_stores(config)
    else:
        settings.DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # no power is cut here
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # for speed
    settings.WHITENOISE_AUTOREFRESH = True  # or each test client would first list every static file
    gc.set_threshold(50_000)  # with torch, Django and the SDKs loaded, each full collection is slow
    django.setup()
    return (yield)


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so the collector need not look at it again


def _start_production_stores(config):
    if not (programs.postgres_folder() and programs.redis_server()):
        message = "PostgreSQL or Redis is not installed, so the tests on them were not run. Install both to run them."
        print(message)
        raise SystemExit(1 if os.environ.get("CI") else 0)
    config.postgres = Postgres(programs.postgres_folder())
    config.add_cleanup(config.postgres.close)
    config.redis = Redis(programs.redis_server())
    config.add_cleanup(config.redis.close)
    os.environ.update(DATABASE_URL=config.postgres.new_database(), REDIS_URL=config.redis.url)
