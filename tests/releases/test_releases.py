"""What each release stored opens, whole, in this one. record.py makes a release's archive."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from draftline.core.data_dir import SQLITE_FILE
from tests.support.calls import Api
from tests.support.commands import embedded_environment, run, run_json, serving
from tests.support.scripted_worker import ScriptedWorker

pytestmark = pytest.mark.process

HERE = Path(__file__).parent
# What migrations have changed on purpose. The test checks what became of each.
REWRITTEN = {("accounts_apikey", "allowed_models"), ("billing_grant", "source"), ("usage_receipt", "itemised")}


@pytest.fixture(params=sorted(HERE.glob("format-*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def archive(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def connect(environment):
    if url := environment.get("DATABASE_URL"):
        return psycopg.connect(url)
    return sqlite3.connect(Path(environment["DRAFTLINE_DATA_DIR"], SQLITE_FILE))


def tables(environment):
    """Each table's rows, as dictionaries."""
    names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    if "DATABASE_URL" in environment:
        names = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    with closing(connect(environment)) as connection:
        found = {}
        for (name,) in connection.execute(names).fetchall():
            cursor = connection.execute(f'SELECT * FROM "{name}"')
            found[name] = [dict(zip((each[0] for each in cursor.description), row, strict=True)) for row in cursor]
        return found


def as_much_of(new, old):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: as_much_of(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_much_of, new, old))
    return new


@pytest.fixture(params=["embedded", "production"])
def installation(archive, request):
    """Its environment, and what is known of it."""
    folder = archive / request.param
    known, environment = json.loads((folder / "known.json").read_text()), embedded_environment(folder / "data")
    if request.param == "production":
        postgres = request.getfixturevalue("own_postgres")
        environment["DATABASE_URL"] = postgres.url()
        psql = [postgres.programs / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction"]
        subprocess.run([*psql, "--file", folder / "dump.sql", postgres.url()], stdout=subprocess.DEVNULL, check=True)
    return environment, known


def test_receipts_from_before_statements_are_itemised_as_later_ones_were(installation):
    environment, _ = installation
    before, emptied = tables(environment), ("usage_monthlycharge", "usage_attribution", "usage_labels")
    with connect(environment) as connection:
        for name in emptied:
            connection.execute(f"DELETE FROM {name}")
        connection.execute("UPDATE usage_receipt SET itemised = false")
    run_json(environment, "migrate")
    after = tables(environment)
    for name in emptied[:2]:
        columns = sorted(before[name][0].keys() - {"id"})
        old, new = (sorted([row[column] for column in columns] for row in each[name]) for each in (before, after))
        assert old == new
    assert run(environment, "audit").returncode == 0
    if "DATABASE_URL" in environment:  # a job of the release before must not add what a newer one has just rolled up
        with connect(environment) as connection:
            connection.execute("UPDATE usage_receipt SET rolled_up = false, itemised = false")
            assert set(connection.execute("UPDATE usage_receipt SET rolled_up = true RETURNING itemised")) == {(True,)}


def test_an_installation_of_an_earlier_release_opens_whole(installation):
    environment, known = installation
    before = tables(environment)
    stored = ("payments_payment", "traffic_exchange", "statements_issued", "drafters_drafterversion", "usage_rollup")
    assert all(before[name] for name in stored)

    run_json(environment, "migrate")
    after = tables(environment)
    for name, rows in before.items():
        for row in rows:
            kept = {column: value for column, value in row.items() if (name, column) not in REWRITTEN}
            assert any(kept.items() <= other.items() for other in after[name]), (name, kept)
    ids = {model["name"]: model["id"] for model in after["fleet_model"]}
    for name in ("usage_receipt", "usage_rollup", "usage_attribution"):
        pairs = {(row["model"], row["model_id"]) for row in after[name]}
        assert pairs == {("tiny", ids["tiny"]), ("old", ids["renamed"]), ("gone", 0)}
    assert not any(str(row["allowed_models"]).startswith("[") for row in after["accounts_apikey"])
    assert [row["model_id"] for row in after["traffic_exchange"]] == [ids["tiny"]]
    sources = [{row["id"]: row["source"] for row in each["billing_grant"]} for each in (before, after)]
    assert [(was, sources[1][pk]) for pk, was in sources[0].items() if sources[1][pk] != was] == [("admin", "promo")]

    read = subprocess.check_output([sys.executable, "-P", HERE / "read.py", known["month"]], env=environment)
    for key in known["answers"]["keys"]:
        key["allowed_models"] = {"old": ["renamed"]}.get(key["name"], key["allowed_models"])
    assert as_much_of(json.loads(read), known["answers"]) == known["answers"]

    with closing(ScriptedWorker()) as worker:
        run_json(environment, "admin", "add-worker", worker.url, "--pool", "main")
        with serving(environment) as gateway:
            statuses = {
                name: [Api(gateway.url, secret).chat(model=model).status_code for model in ("tiny", "old")]
                for name, secret in known["secrets"].items()
            }
            # Its organisations were promised that nothing is stored.
            asked = {"model": "tiny", "input": "Hello", "store": True}
            assert Api(gateway.url, known["secrets"]["tiny"]).sdk().responses.create(**asked).store is False
    assert statuses == {"tiny": [200, 403], "old": [403, 200], "gone": [403, 403]}
    audit = run(environment, "audit")
    assert audit.returncode == 0, audit.stdout
