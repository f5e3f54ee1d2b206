"""A line is charged once and answered once, at whichever step its gateway stops."""

from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.batches import lines, progress
from draftline.batches.models import Batch, Line
from draftline.core.errors import database_unavailable
from draftline.gateway.metering.commits import Committer
from draftline.usage import settling
from draftline.usage.models import Receipt
from draftline_billing.models import Hold
from tests.support.batches import chats
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
PAST = timezone.now() - timedelta(days=1)


def is_charged_once(customer, batch):
    [result] = customer.answers(customer.ended(batch))
    [receipt] = Receipt.objects.filter(cost_nanos__gt=0)
    return result["response"]["request_id"] == receipt.request_id and Batch.objects.get().cost_nanos == 15_000


async def unreachable(*_):
    raise database_unavailable()


@pytest.fixture(autouse=True)
def _gives_up_at_once(monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.meter.OUTAGE_WAIT_SECONDS", 0)


def test_after_the_charge_the_stored_answer_counts_and_the_line_does_not_run_again(customer, worker, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("draftline.batches.line_store.LineStore.end", unreachable)
        batch = customer.start(chats(1))
        wait_until(Receipt.objects.exists)
    Line.objects.update(due_at=PAST)
    assert is_charged_once(customer, batch) and len(worker.requests) == 1


def test_before_the_charge_the_line_waits_for_its_hold_to_lapse_and_then_runs_again(customer, worker, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(Committer, "settle", tried := Tried())
        batch = customer.start(chats(1))
        wait_until(lambda: tried.count)
    Line.objects.update(due_at=PAST)
    progress.update_all()
    assert Line.objects.get().state == "answered"  # for all that anyone knows, it may yet be charged
    Hold.objects.update(lease_ends_at=PAST)
    settling.sweep()
    assert is_charged_once(customer, batch) and len(worker.requests) == 2


class Tried:
    count = 0

    def __call__(self, *_):
        self.count += 1
        return unreachable()


def test_an_answer_that_cannot_be_stored_is_not_charged(customer, worker, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("draftline.batches.line_store.LineStore.keep", unreachable)
        batch = customer.start(chats(1))
        wait_until(Receipt.objects.exists)
        assert not Receipt.objects.filter(cost_nanos__gt=0).exists()
    assert is_charged_once(customer, batch)


def test_a_gateway_that_was_frozen_past_its_lease_is_not_paid_and_changes_nothing(customer, worker, slots):
    slots(2)
    batch = customer.start(chats(1))
    wait_until(lambda: worker.running)
    frozen = lines.Attempt(*Line.objects.values_list("pk", "request_id").get(), "", b"", 0, 0, 0)
    wait_until(lambda: Line.objects.filter(request_id=frozen.request_id).update(due_at=PAST) == 0)
    wait_until(lambda: worker.running == 2)
    lines.fail(frozen, 500, b"{}", additions := lines.Additions(Counter))
    lines.put_back(frozen, PAST)
    assert not additions and not lines.keep(frozen, b"{}") and Line.objects.get().request_id
    worker.script.resume.set()
    wait_until(lambda: Receipt.objects.count() == 2)
    assert is_charged_once(customer, batch)
    assert Receipt.objects.get(request_id=frozen.request_id).error_code == "lease_lost"


def test_results_that_were_stored_but_not_recorded_are_written_again_and_announced_once(customer, monkeypatch):
    announced = []
    with monkeypatch.context() as patched:
        patched.setattr("draftline.outbox.webhooks.events.publish", lambda *_, **__: 1 / 0)
        batch = customer.until(customer.start(chats(1)), lambda now: now.status == "finalizing")
    assert [each.purpose for each in customer.sdk.files.list()] == ["batch"]
    monkeypatch.setattr("draftline.outbox.webhooks.events.publish", lambda _, *event, key: announced.append(event))
    assert is_charged_once(customer, batch) and len(customer.sdk.files.list().data) == 2
    assert announced == [("batch.completed", {"id": batch.id})]


def test_a_long_line_keeps_its_lease(customer, worker, slots, monkeypatch):
    monkeypatch.setattr("draftline.batches.runner.RENEW_SECONDS", 0)
    slots(1)
    customer.start(chats(1))
    wait_until(lambda: worker.running)
    ends_at = Line.objects.get().due_at
    wait_until(lambda: Line.objects.get().due_at > ends_at)


def test_a_gateway_that_stops_puts_its_lines_back_at_no_cost(customer, gateway, worker, slots):
    slots(1)
    customer.start(chats(3))
    wait_until(lambda: worker.running and Hold.objects.count() == 3)
    gateway.should_exit = True
    wait_until(lambda: Line.objects.filter(state="open", request_id="", due_at__lte=timezone.now()).count() == 3)
    assert list(Receipt.objects.values_list("outcome", "cost_nanos")) == [("deferred", 0)] * 3
