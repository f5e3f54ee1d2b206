from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db.models import F

from draftline.core.errors import DraftlineError
from draftline.fleet.models import RentedHour, Worker
from draftline.fleet.pools import pools
from draftline.fleet.rent import hours
from draftline.fleet.workers import adding
from draftline.reports import margins
from draftline.teams import closing
from draftline.usage import audit
from draftline_billing.models import LedgerEntry
from tests.platform.payments.shopping import at_once
from tests.support.contracts import give_line, rent_out, seen
from tests.support.past import LAST_MONTH, THIS_MONTH, on_day
from tests.support.statements import pdf_text, section
from tests.web.reading import text

pytestmark = pytest.mark.postgres

NOON = LAST_MONTH + timedelta(days=3, hours=12)
MONTH = f"{LAST_MONTH:%Y-%m}"


@pytest.fixture
def worker(owner):
    """It has two GPUs and four slots, and each GPU-second costs a tenth of a cent."""
    row = adding.register("http://gpu-1.test:8001", "theirs", None, max_concurrency=4)
    pools.change(row.pool, None, gpus_per_worker=2)
    rent_out(row.pool, owner, "3.60")
    return row


def rents():
    return list(LedgerEntry.objects.filter(kind="rent").order_by("pk").values_list("amount_nanos", flat=True))


@pytest.mark.parametrize(
    ("state", "seconds", "gpu_ms"),
    [
        ({}, 10, 20_000),
        ({"gpus": 0}, 10, 20_000),
        ({"gpus": 8}, 10, 80_000),
        ({"secret_hash": "joined"}, 15, 30_000),
        ({"secret_hash": "joined"}, 16, 0),
        ({}, 61, 0),
        ({"state": "loading"}, 10, 0),
        ({"state": "restarting"}, 10, 0),
        ({"state": "leaving"}, 10, 0),
        ({"enabled": False}, 10, 0),
        ({"is_down": True}, 10, 0),
    ],
    ids=str,
)
def test_only_the_time_in_which_a_worker_was_ready_counts(worker, state, seconds, gpu_ms):
    Worker.objects.update(**state)
    seen(worker, NOON, seconds)
    assert sum(RentedHour.objects.values_list("gpu_ms", flat=True)) == gpu_ms


def test_the_hours_reach_the_ledger_the_statement_and_the_margin(worker, owner):
    owner_sees = owner.browser.get
    seen(worker, NOON, 30, running=1)
    seen(worker, NOON + timedelta(minutes=1), 30, running=3)
    pools.change(worker.pool, None, rent_nanos=7_200_000_000)
    seen(worker, NOON + timedelta(minutes=2), 9)
    with on_day(5):
        hours.charge_due()
    assert rents() == [-120_000_000, -36_000_000]
    lines = [
        {"pool": "theirs", "gpu_hours": 0.0333, "price": 3.6, "amount": 0.12, "use": 0.5},
        {"pool": "theirs", "gpu_hours": 0.005, "price": 7.2, "amount": 0.036, "use": None},
    ]
    rent = owner_sees(f"/api/v1/rent?month={MONTH}").json()["data"]
    assert rent == {"pools": [{"name": "theirs", "price": 7.2}], "days": [it | {"day": f"{MONTH}-04"} for it in lines]}
    statement = owner_sees(f"/api/v1/statements/{MONTH}").json()["data"]
    assert (statement["rent"], statement["closing_balance"], statement["rent_lines"]) == (-0.156, -0.156, lines)
    rows = section(owner_sees(f"/api/v1/statements/{MONTH}.csv").content, "rent")
    assert [(row["gpu_hours"], row["amount"]) for row in rows] == [("0.0333", "0.12"), ("0.005", "0.036")]
    assert "theirs 0.0333 3.60 0.120000000 0.12" in pdf_text(owner_sees(f"/api/v1/statements/{MONTH}.pdf").content)
    assert margins.report(days=70).total.revenue_nanos == owner.balance().spent_nanos == 156_000_000
    assert audit.check_books().faults == []


def test_an_hour_is_charged_once_though_the_job_crashes_or_runs_twice(transactional_db, worker):
    for hour in range(3):
        seen(worker, NOON + timedelta(hours=hour), 10)
    with patch.object(RentedHour, "save", side_effect=OSError), pytest.raises(OSError):
        hours.charge_due()
    assert rents() == []
    at_once(hours.charge_due, hours.charge_due, lambda: seen(worker, NOON, 5))
    hours.charge_due()
    assert sum(rents()) == -70_000_000
    assert audit.check_books().faults == []


def test_the_hour_under_way_waits_unless_the_month_is_ending(worker):
    seen(worker, THIS_MONTH - timedelta(minutes=5), 10)
    for seconds_left, charged in ((120, []), (30, [-20_000_000])):
        with patch.object(hours, "database_now", return_value=THIS_MONTH - timedelta(seconds=seconds_left)):
            hours.charge_due()
        assert rents() == charged


@pytest.mark.parametrize(
    ("field", "fault"), [("gpu_ms", "was not charged its time at its price"), ("cost_nanos", "hours differ by")]
)
def test_the_audit_finds_a_changed_hour(worker, field, fault):
    seen(worker, NOON, 10)
    hours.charge_due()
    RentedHour.objects.update(**{field: F(field) + 1})
    assert fault in " ".join(audit.check_books().faults)


def test_rent_goes_only_to_the_organisation_that_it_was_set_for(worker, owner, stranger):
    for other in (stranger.organisation, None):
        with pytest.raises(DraftlineError, match="End the rent"):
            pools.change(worker.pool, None, dedicated_to=other)
    with pytest.raises(DraftlineError, match="rents a pool"):
        closing.close_organisation(owner.member)
    with pytest.raises(DraftlineError, match="would cost nothing"):
        pools.change(worker.pool, None, gpus_per_worker=0)
    pools.change(worker.pool, None, dedicated_to=None, rent_nanos=None)
    with pytest.raises(DraftlineError, match="Only a dedicated pool"):
        pools.change(worker.pool, None, rent_nanos=1)
    seen(worker, NOON, 10)
    assert not RentedHour.objects.exists()


def test_the_days_left_count_the_line_and_the_rent(worker, owner):
    give_line(owner, "0.50")
    seen(worker, NOON, 50)
    hours.charge_due()
    assert text(owner.browser.get("/"), "figure-days-left") == "4.0"
