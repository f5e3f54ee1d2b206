"""A batch that cannot go on waits, says why, and goes on when it can."""

import io
from decimal import Decimal

import openai
import pytest

from draftline.accounts import credentials
from draftline.accounts.models import Organisation
from draftline.batches import checking, runnable
from draftline.batches.models import Batch
from draftline.catalogue import offers
from draftline.catalogue.models import Model
from draftline.files import storing
from draftline.fleet.models import Pool, Worker
from draftline.usage.models import Receipt, Refusal
from draftline_billing.ledger import budgets
from draftline_billing.models import Hold
from tests.support.batches import CHAT, chats, submit
from tests.support.calls import answer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize("limit", ["balance", "budget"])
def test_it_waits_for_money_with_no_answer_cut_short_and_goes_on_when_there_is_more(
    penniless, customer_for, owner, worker, limit
):
    worker.script.tokens = 600  # a line costs $0.000603, and outgrows its first hold
    budget = owner.organisation.wallet_id, credentials.spender(owner.key.pk), "total"
    owner.give("0.0015" if limit == "balance" else "1")
    budgets.set_budget(*budget, 1_500_000 if limit == "budget" else None)
    customer = customer_for(penniless)
    batch = customer.until(customer.start(chats(5)), lambda now: now.request_counts.completed == 2 and now.waiting)
    batch = customer.until(batch, lambda now: now.waiting and "cannot pay" in now.waiting["message"])
    assert (batch.status, batch.waiting["code"], batch.seconds_left) == ("in_progress", "insufficient_quota", None)
    assert limit in batch.waiting["message"] and batch.usage.cost == 0.001206

    if limit == "balance":
        owner.give("1")
    else:
        budgets.set_budget(*budget, None)
    batch = customer.ended(batch)
    assert (batch.status, batch.waiting, batch.request_counts.completed) == ("completed", None, 5)
    assert {each["response"]["body"]["usage"]["completion_tokens"] for each in customer.answers(batch)} == {600}
    assert owner.balance().spent_nanos == 5 * 603_000
    assert set(Receipt.objects.values_list("outcome", flat=True)) == {"completed", "deferred"}
    assert not Refusal.objects.exists()


def test_a_line_that_the_balance_cannot_finish_is_not_run_again_and_again(penniless, customer_for, owner, worker):
    worker.script.tokens = 600
    owner.give("0.0004")
    customer = customer_for(penniless)
    batch = customer.until(customer.start(chats(1)), lambda now: now.waiting and "cannot pay" in now.waiting["message"])
    assert len(worker.requests) == 1 and penniless.balance() == Decimal("0.0004")
    owner.give("0.0003")
    assert customer.ended(batch).request_counts.completed == 1 and len(worker.requests) == 2


def test_it_waits_with_an_empty_wallet_a_suspension_or_a_model_that_is_off(penniless, customer_for, owner, worker):
    customer = customer_for(penniless)
    batch = customer.start(chats(3))
    customer.until(batch, lambda now: now.waiting and "balance of $0.00" in now.waiting["message"])
    Organisation.objects.update(suspended_for="A dispute")
    wait_until(lambda: "A dispute" in Batch.objects.get().waiting_message)
    Model.objects.update(enabled=False)
    owner.give("1")
    Organisation.objects.update(suspended_for="")
    customer.until(batch, lambda now: now.waiting and now.waiting["code"] == "model_not_found")
    assert not worker.requests
    Model.objects.update(enabled=True)
    assert customer.ended(batch).request_counts.completed == 3


def test_it_stops_saying_so_as_soon_as_it_can_pay_and_so_do_those_behind_it(penniless, customer_for, owner):
    """Or a pool with no worker would never be asked for one."""
    Worker.objects.all().delete()
    customer = customer_for(penniless)
    for _ in range(runnable.BATCHES_AT_ONCE + 2):
        customer.start(chats(1))
    wait_until(lambda: not Batch.objects.filter(waiting_code="").exists())
    Pool.objects.update(max_workers=3)
    owner.give("1")
    wait_until(lambda: not Batch.objects.exclude(waiting_code="").exists())
    wait_until(lambda: Hold.objects.count() == runnable.BATCHES_AT_ONCE)
    assert len(runnable.load()) == runnable.BATCHES_AT_ONCE


def test_little_work_is_thrown_away_as_the_credit_runs_out(penniless, customer_for, owner, worker):
    worker.script.tokens, worker.script.tokens_a_chunk = 2000, 50
    Worker.objects.update(max_concurrency=32)
    owner.give("0.01")
    customer = customer_for(penniless)
    batch = customer.until(
        customer.start(chats(40)), lambda now: now.waiting and "cannot pay" in now.waiting["message"]
    )
    assert batch.request_counts.completed == 4 and len(worker.requests) <= 6


@pytest.mark.parametrize("credit", ["0.001", "0.0001"])
def test_lines_that_wait_for_a_slot_leave_credit_for_live_requests(penniless, customer_for, owner, monkeypatch, credit):
    monkeypatch.setattr("draftline.batches.runner.SCARCE_SECONDS", 0.05)
    monkeypatch.setattr("draftline.batches.window.MOST_BACKOFF_SECONDS", 30)
    offers.offer_model("cold", "cold", None, input_price_nanos=10**9, output_price_nanos=2 * 10**9, context_length=8192)
    Pool.objects.filter(name="cold").update(max_workers=1)
    owner.give(credit)
    customer_for(penniless).start(chats(20, model="cold"))
    wait_until(lambda: Hold.objects.exists() or Receipt.objects.exists())
    assert answer(penniless.chat()).text == "word " * 12


def test_answers_may_take_an_organisation_well_past_its_quota_and_none_is_lost_to_it(customer, worker, settings):
    settings.FILES_MIB = 1
    worker.script.word, worker.script.seconds_a_chunk = "a" * 49 + " ", 0.02
    ballast = storing.put(Organisation.objects.get().pk, io.BytesIO(b"x" * 5_100_000), "old", "batch_output")
    batch = submit(customer.sdk, chats(200))
    storing.publish(ballast)
    checking.check_all()

    batch = customer.until(batch, lambda now: now.waiting)
    assert batch.waiting["code"] == "storage_full" and 0 < batch.request_counts.completed < 200
    with pytest.raises(openai.BadRequestError, match="or cancel a batch"):
        customer.sdk.batches.create(input_file_id=batch.input_file_id, endpoint=CHAT, completion_window="24h")
    customer.sdk.files.delete(ballast.public_id)
    assert len(customer.answers(customer.ended(batch))) == 200
