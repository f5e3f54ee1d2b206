"""The gateway's threads keep their statements' plans, except behind a pooler."""

from contextlib import closing

import pytest
from django.db import DataError, connection

from draftline.gateway import callers
from draftline.gateway.metering import commits
from draftline_billing import plans, sql
from draftline_billing.database import execute
from draftline_billing.models import Wallet
from draftline_billing.sql import Statement
from tests.platform.gateway.test_database_threads import settle
from tests.platform.gateway.test_many_wallets import COST, admissions, faults, tenants

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@pytest.fixture(autouse=True)
def own_connection(transactional_db):
    if not sql.is_postgres():
        pytest.skip("SQLite keeps its own plans")
    with closing(connection):
        plans.keep()
        yield


def serve(owner, keys):
    assert all(type(each) is callers.Caller for each in callers.load([key.secret_hash for key in keys]).values())
    commits.commit(running := admissions(owner, keys))
    assert [receipt.cost_nanos for receipt in commits.commit([*map(settle, running)])] == [COST] * len(keys)


def prepared_and_run():
    return execute("SELECT count(*), sum(generic_plans) FROM pg_prepared_statements")[0]


def test_a_small_batch_prepares_nothing_twice_and_a_large_one_is_planned_afresh(owner):
    keys = tenants(plans.LARGEST_SET + 1)
    serve(owner, keys[:1])
    prepared, run = prepared_and_run()
    serve(owner, keys)
    assert prepared_and_run() == (prepared, run)
    serve(owner, keys[:3])
    assert prepared_and_run()[0] == prepared > 10 and prepared_and_run()[1] > run + 10
    assert faults(keys) == []


def test_a_plan_that_was_made_for_a_small_table_does_not_outlast_its_growth(monkeypatch):
    execute("CREATE TEMPORARY TABLE grows AS SELECT 1 AS id")
    execute("CREATE INDEX ON grows (id)")

    def plan():
        assert execute("SELECT id FROM grows WHERE id = %s", 1) == [(1,)]
        [(name,)] = execute("SELECT name FROM pg_prepared_statements WHERE strpos(statement, 'FROM grows') > 0")
        return str(execute(f"EXPLAIN EXECUTE {name}(1)"))

    monkeypatch.setattr(plans, "REPLAN_SECONDS", 3600)
    assert "Seq Scan" in plan()
    execute("INSERT INTO grows SELECT generate_series(2, 20000)")
    assert "Seq Scan" in plan()
    monkeypatch.setattr(plans, "REPLAN_SECONDS", 0)
    assert "Seq Scan" not in plan()


def test_text_stays_text_and_an_error_undoes_its_transaction():
    texts = ["it's", "a\\'; --", "100%s %", "\N{GRINNING FACE}"]
    assert [execute("SELECT CAST(%s AS text)", text)[0][0] for text in texts] == texts
    with pytest.raises(DataError):
        execute("SELECT CAST(%s AS text)", "a\0b")
    wallet = Wallet.objects.create()
    spend = Statement("UPDATE billing_wallet SET spent_nanos = 5 WHERE id = %s", [wallet.pk])
    with pytest.raises(DataError), sql.bundled_transaction() as (begin, commit):
        sql.run_together([*begin, spend, Statement("SELECT 1 / CAST(%s AS int)", [0]), *commit])
    assert execute("SELECT spent_nanos FROM billing_wallet WHERE id = %s", wallet.pk) == [(0,)]
