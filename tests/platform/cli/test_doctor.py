import json
import subprocess

import psycopg

from tests.support.commands import embedded_environment, run, running
from tests.support.migrated import load_migrated_postgres
from tests.support.waiting import wait_until


def failed(environment):
    result = run(environment, "doctor", "--json")
    found = {
        each["name"]: each["found"] + each["remedy"] for each in json.loads(result.stdout)["checks"] if each["remedy"]
    }
    assert result.returncode == bool(found)
    return found


def test_the_database_its_migrations_and_the_jobs(own_postgres, tmp_path):
    environment = embedded_environment(tmp_path)
    result = run(environment, "doctor")
    assert result.returncode == 1 and "FAILED  database" in result.stdout and not list(tmp_path.glob("*.sqlite3"))
    environment["DATABASE_URL"] = own_postgres.url()
    assert list(found := failed(environment)) == ["migrations"] and "Run `draftline migrate`" in found["migrations"]
    load_migrated_postgres(own_postgres, own_postgres.url())
    assert list(failed(environment)) == ["jobs"]
    with (
        running(environment, "jobs", stderr=subprocess.DEVNULL),
        psycopg.connect(own_postgres.url(), autocommit=True) as sql,
    ):
        wait_until(
            lambda: sql.execute("SELECT 1 FROM draftline_cache WHERE cache_key LIKE '%jobs%'").fetchall(),
            "a job",
            seconds=60,
        )
        assert failed(environment) == {}
        sql.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
    assert "takes no writes" in failed(environment)["database"]
    own_postgres.stop()
    assert list(found := failed(environment)) == ["database"] and "DATABASE_URL" in found["database"]
