"""Copies of a migrated, empty database.

Migrating takes seconds, so it is done once for each kind of store, and kept until a migration or a pin changes.
"""

import hashlib
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from filelock import FileLock

from draftline.core.data_dir import SQLITE_FILE
from tests.support.commands import embedded_environment, run_json
from tests.support.stores import Postgres

ROOT = Path(__file__).parents[2]
KEPT = ROOT / ".pytest_cache" / "migrated"


def migrated_database(postgres):
    """The URL of a new database on that server."""
    url = postgres.new_database()
    load_migrated_postgres(postgres, url)
    return url


def load_migrated_postgres(postgres, url):
    def dump(path):
        with closing(Postgres(postgres.programs)) as server, tempfile.TemporaryDirectory() as folder:
            run_json({**embedded_environment(folder), "DATABASE_URL": server.url()}, "migrate")
            path.write_bytes(subprocess.check_output([postgres.programs / "pg_dump", server.url()]))

    psql = [postgres.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction", url]
    subprocess.run(psql, input=_kept("sql", dump).read_bytes(), stdout=subprocess.DEVNULL, check=True)


def put_migrated_sqlite(folder):
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(migrated_sqlite(), Path(folder, SQLITE_FILE))


def migrated_sqlite():
    def migrate(path):
        with tempfile.TemporaryDirectory() as folder:
            run_json(embedded_environment(folder), "migrate")
            with closing(sqlite3.connect(Path(folder, SQLITE_FILE))) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            shutil.copy(Path(folder, SQLITE_FILE), path)

    return _kept("sqlite3", migrate)


def _kept(suffix, write):
    path = KEPT / f"{_digest()}.{suffix}"
    KEPT.mkdir(parents=True, exist_ok=True)
    with FileLock(KEPT / f"{suffix}.lock"):
        if not path.exists():
            write(partial := KEPT / f"{suffix}.partial")
            partial.rename(path)
    return path


@cache
def _digest():
    sources = [*sorted(ROOT.glob("*/draftline*/**/migrations/*.py")), ROOT / "requirements" / "dev.txt"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
