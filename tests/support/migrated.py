"""Copies of a migrated, empty database. Migrating takes seconds, so a run does it once for each kind of store."""

import shutil
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from draftline.core.data_dir import SQLITE_FILE
from tests.support.commands import embedded_environment, run_json
from tests.support.stores import Postgres


def migrated_database(postgres):
    """The URL of a new database on that server."""
    url = postgres.new_database()
    psql = [postgres.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction", url]
    subprocess.run(psql, input=_dump(postgres.programs), stdout=subprocess.DEVNULL, check=True)
    return url


def put_migrated_sqlite(folder):
    Path(folder).mkdir(exist_ok=True)
    for path in Path(_sqlite_folder().name).glob(f"{SQLITE_FILE}*"):
        shutil.copy(path, folder)


@cache
def _dump(programs):
    with closing(Postgres(programs)) as server, tempfile.TemporaryDirectory() as folder:
        run_json({**embedded_environment(folder), "DATABASE_URL": server.url()}, "migrate")
        return subprocess.check_output([programs / "pg_dump", server.url()])


@cache
def _sqlite_folder():
    folder = tempfile.TemporaryDirectory(prefix="draftline-migrated-")
    run_json(embedded_environment(folder.name), "migrate")
    return folder
