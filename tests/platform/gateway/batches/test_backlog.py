"""A backlog raises a pool's wanted workers only if its deadline needs that."""

from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.batches import backlog
from draftline.batches.backlog import Work
from draftline.batches.models import Batch
from draftline.fleet import load
from draftline.fleet.models import Pool, Worker

HOUR = timedelta(hours=1)


@pytest.fixture
def wanted(worker, owner):
    """The workers, of eight slots each, that are wanted for a batch whose lines have taken ten seconds each."""
    owner.give("1")
    Worker.objects.update(max_concurrency=8)
    Pool.objects.update(min_workers=0, max_workers=10, target_load_percent=50)
    now = timezone.now()
    times = {"created_at": now, "expires_at": now, "results_life": HOUR}
    Batch.objects.create(organisation=owner.organisation, key=owner.key, model="tiny", **times)

    def wanted(lines_left, hours_left, live_demand=0, **fields):
        figures = {"status": "in_progress", "total": lines_left + 100, "completed": 100, "slot_ms": 10**6} | fields
        Batch.objects.update(expires_at=timezone.now() + hours_left * HOUR, **figures)
        backlog.report()
        carried = load.read().pools["main"]
        carried.demand = live_demand
        return load.wanted_workers(Pool.objects.get(), Worker.objects.all(), carried)

    return wanted


def test_what_fits_the_slots_that_live_traffic_leaves_wants_no_more_workers(wanted):
    assert wanted(50_000, 24, live_demand=8) == wanted(0, 24, live_demand=8) == 2


def test_workers_are_added_as_the_deadline_nears_up_to_the_pools_most(wanted):
    assert [wanted(50_000, hours, live_demand=8) for hours in (12, 6, 3, 1)] == [3, 5, 8, 10]


def test_a_pool_with_no_worker_waits_half_the_day_before_it_starts_one_for_a_small_batch(wanted):
    assert (wanted(10, 23), wanted(10, 11), wanted(10, 0.01), wanted(50_000, 24)) == (0, 1, 1, 1)


def test_a_batch_that_cannot_run_wants_none(wanted):
    assert wanted(50_000, 1) == 10
    assert wanted(50_000, 1, status="cancelling") == wanted(50_000, 1, model="gone") == 0
    assert wanted(50_000, 1, model="tiny", waiting_code="insufficient_quota") == 0


def test_only_the_lines_that_the_balance_can_pay_for_count(wanted):
    assert wanted(50_000, 3, cost_nanos=100 * 20_000) == 7
    assert wanted(50_000, 3, cost_nanos=100 * 200_000) == 1
    assert wanted(50_000, 1, completed=0) == 1  # a guess of 2,667 lines, at five seconds each


def test_each_batch_needs_room_for_those_that_are_due_before_it():
    soon, late = (Work(hours * HOUR + backlog.MARGIN, 36_000, 1000) for hours in (2, 2.5))
    assert [backlog.slots_needed(each) for each in ([soon], [late], [late, soon])] == [5, 4, 8]
