"""A batch that cannot go on waits, says why, and goes on when it can."""

from decimal import Decimal

import openai
import pytest

from draftline.accounts import credentials
from draftline.accounts.models import Organisation
from draftline.batches.models import Batch
from draftline.catalogue.models import Model
from draftline.usage.models import Receipt, Refusal
from draftline_billing.ledger import budgets
from tests.support.batches import chats, submit
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


def has_stopped(now):
    return now.waiting and now.request_counts.completed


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


def test_answers_count_against_the_quota_and_none_is_lost_to_it(customer, worker, settings):
    settings.FILES_MIB = 1
    worker.script.tokens, worker.script.word, worker.script.seconds_a_chunk = 3, "a" * 9 + " ", 0.02
    ballast = customer.sdk.files.create(file=("ballast.jsonl", b"x" * 980_000), purpose="batch")
    with pytest.raises(openai.BadRequestError, match="Delete some files"):
        submit(customer.sdk, b"y" * 40_000)
    customer.sdk.files.delete(next(each.id for each in customer.sdk.files.list() if each.id != ballast.id))

    batch = customer.until(customer.start(chats(150)), has_stopped)
    assert batch.waiting["code"] == "storage_full" and batch.request_counts.completed < 150
    customer.sdk.files.delete(ballast.id)
    assert len(customer.answers(customer.ended(batch))) == 150
