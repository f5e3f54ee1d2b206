"""Credit that runs short. A token costs 1,000 nano-dollars in and 2,000 out."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from draftline.accounts import credentials
from draftline.catalogue import offers
from draftline.catalogue.models import Model
from draftline.core.errors import DraftlineError
from draftline.usage.models import Receipt
from draftline_billing.ledger import budgets, grants
from draftline_billing.models import WHOLE_WALLET, Grant, Hold
from tests.support.calls import answer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


def at_once(count, call):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: answer(call()), range(count)))


def test_a_hold_is_a_slice_whatever_max_tokens_is_and_grows_with_the_output(api, worker):
    worker.script.tokens, worker.script.pause_after = 3000, 1
    response = api.chat(stream=True, max_tokens=8000)
    assert 0 < api.get("/v1/credits")["reserved"] < Decimal("0.001")
    worker.script.resume.set()
    result = answer(response)
    assert (result.finish_reason, result.usage["cost"]) == ("stop", Decimal("0.00601"))


def test_a_request_that_outruns_its_credit_ends_cleanly_and_is_charged(penniless, owner, worker, stream):
    owner.give("0.001")  # the prompt and 495 tokens
    worker.script.tokens, worker.script.tokens_a_chunk, worker.script.seconds_a_chunk = 8000, 4, 0.001
    result = answer(penniless.chat(stream=stream))
    assert (result.status, result.finish_reason, result.usage["stopped_by"]) == (200, "length", "credit")
    assert (result.text, result.usage["completion_tokens"]) == ("word " * 492, 492)  # the next chunk is dropped whole
    assert penniless.balance() == Decimal("0.000006")
    wait_until(lambda: worker.dropped, "the worker to stop")
    assert answer(penniless.chat(stream=stream)).status == 402


def test_a_wallet_that_can_pay_for_the_prompt_and_one_token_is_served(penniless, owner, worker):
    worker.script.tokens_a_chunk = 1
    owner.give("0.000011999")
    assert answer(penniless.chat()).status == 402
    owner.give("0.000000001")
    assert (answer(penniless.chat()).text, penniless.balance()) == ("word ", 0)


def test_ten_long_streams_share_a_wallet_that_can_pay_for_one(penniless, owner, worker):
    owner.give("0.004")
    worker.script.tokens, worker.script.seconds_a_chunk = 1900, 0.002
    results = at_once(10, lambda: penniless.chat(stream=True))
    served = [result for result in results if result.status == 200]
    assert {result.status for result in results} <= {200, 402}
    assert all(len(result.text.split()) == result.usage["completion_tokens"] for result in served)
    assert penniless.balance() == Decimal("0.004") - sum(result.usage["cost"] for result in served) >= 0


def test_long_prompts_are_counted_when_a_token_a_byte_would_not_fit(penniless, owner, worker):
    offers.offer_model("tiny", "main", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=131_072)
    worker.script.context, worker.script.pause_after = 131_072, -1
    owner.give("0.09")  # eight prompts of 10,000 tokens, or one of 80,000 bytes
    messages = [{"role": "user", "content": "lengthy " * 10_000}]
    with ThreadPoolExecutor() as threads:
        results = threads.submit(at_once, 8, lambda: penniless.chat(messages=messages))
        wait_until(lambda: worker.running == 8, "all eight to be admitted together")
        worker.script.resume.set()
    assert [result.finish_reason for result in results.result()] == ["stop"] * 8


def test_the_workers_first_count_replaces_a_large_estimate(api, worker):
    worker.script.pause_after = 1
    response = api.chat(messages=[{"role": "user", "content": "x" * 8000}], stream=True)
    wait_until(lambda: Hold.objects.get().amount_nanos < 600_000, "the hold to shrink")
    worker.script.resume.set()
    assert answer(response).finish_reason == "stop"


def test_a_request_waits_for_credit_that_others_hold_and_then_gets_429(penniless, owner, worker, monkeypatch):
    owner.give("0.0003")
    worker.script.pause_after = 1
    first = penniless.chat(stream=True)
    with monkeypatch.context() as patch:
        patch.setattr("draftline.gateway.metering.admission.WAIT_SECONDS", 0.3)
        refused = penniless.chat()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    with ThreadPoolExecutor() as threads:
        second = threads.submit(penniless.chat)
        worker.script.resume.set()
        assert (answer(first).finish_reason, answer(second.result()).finish_reason) == ("stop", "stop")


def test_a_stream_is_paid_for_by_a_grant_that_expires_under_it(penniless, owner, worker):
    grant = owner.give("1")
    worker.script.pause_after = 1
    response = penniless.chat(stream=True)
    Grant.objects.filter(pk=grant.pk).update(expires_at=timezone.now())
    credits = penniless.get("/v1/credits")
    assert 0 < credits["balance"] == credits["reserved"]
    assert answer(penniless.chat()).status == 402
    worker.script.resume.set()
    assert answer(response).usage["cost"] == Decimal("0.000034")
    assert penniless.balance() == 0


def test_a_lease_is_renewed_while_the_worker_is_silent(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.meter.RENEW_SECONDS", 0.05)
    worker.script.pause_after = 1
    response = api.chat(stream=True)
    first = Hold.objects.get().lease_ends_at
    wait_until(lambda: Hold.objects.get().lease_ends_at > first + timedelta(seconds=0.2), "several renewals")
    worker.script.resume.set()
    assert answer(response).finish_reason == "stop"


def test_a_request_that_has_lost_its_hold_ends_with_an_error_and_is_free(api, worker):
    worker.script.pause_after = 1
    response = api.chat(stream=True)
    Hold.objects.update(lease_ends_at=timezone.now())
    worker.script.resume.set()
    result = answer(response)
    assert (result.finish_reason, result.error["code"]) == (None, "overloaded")
    receipt = Receipt.objects.get()
    assert (receipt.outcome, receipt.cost_nanos, receipt.written_off_nanos, api.balance()) == ("failed", 0, 34_000, 1)


def test_a_worker_that_counts_only_at_the_end_delivers_nothing_unpaid(penniless, owner, worker):
    worker.script.counts, worker.script.tokens, worker.script.tokens_a_chunk = "at the end", 3000, 8
    owner.give("0.001")  # the prompt and 495 tokens
    unforeseen = answer(penniless.chat(stream=True))  # bounded by a token for each byte
    assert (unforeseen.usage["stopped_by"], Receipt.objects.get().estimated) == ("credit", True)
    assert 0 < len(unforeseen.text.split()) <= unforeseen.usage["completion_tokens"]

    owner.give(str(unforeseen.usage["cost"]))
    foreseen = answer(penniless.chat(stream=True))  # bounded by `max_tokens`
    assert worker.requests[1][1]["max_tokens"] == len(foreseen.text.split()) == 495
    assert (foreseen.usage["stopped_by"], penniless.balance()) == ("credit", 0)
    assert not Receipt.objects.filter(written_off_nanos__gt=0).exists()


def test_a_402_names_the_budget_that_was_hit_and_when_it_resets(api, owner, worker):
    worker.script.tokens = 8000
    budgets.set_budget(owner.organisation.wallet_id, credentials.spender(owner.key.pk), "daily", 100_000)
    assert answer(api.chat()).usage["cost"] == Decimal("0.0001")
    message = answer(api.chat()).error["message"]
    assert message.startswith("This key's daily budget of $0.0001 has $0.00 left")
    assert f"It resets at {timezone.now() + timedelta(1):%Y-%m-%d}T00:00:00Z." in message


def test_fifty_requests_without_max_tokens_share_five_cents(penniless, owner, worker):
    offers.offer_model("tiny", "main", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=131_072)
    worker.script.context, worker.script.pause_after = 131_072, -1
    owner.give("0.05")
    with ThreadPoolExecutor() as threads:
        results = threads.submit(at_once, 50, penniless.chat)
        wait_until(lambda: worker.running == 50, "all fifty to be running together")
        worker.script.resume.set()
    assert [result.finish_reason for result in results.result()] == ["stop"] * 50


def test_cached_input_is_charged_at_its_own_price(api, worker):
    Model.objects.update(cached_input_price_nanos=10**8)
    worker.script.cached_tokens = 8
    usage = answer(api.chat()).usage
    assert (usage["prompt_tokens_details"]["cached_tokens"], usage["cost"]) == (8, Decimal("0.0000268"))


def test_a_cached_price_above_the_input_price_is_refused(db):
    prices = {"input_price_nanos": 1, "cached_input_price_nanos": 2, "output_price_nanos": 3}
    with pytest.raises(DraftlineError, match="cached input price: It cannot be more than the input price"):
        offers.offer_model("tiny", "main", None, context_length=99, **prices)


def test_a_402_names_the_organisations_cap(api, owner):
    budgets.set_budget(owner.organisation.wallet_id, WHOLE_WALLET, "monthly", 5_000)
    assert answer(api.chat()).error["message"].startswith("Your organisation's monthly cap of $0.000005")


def test_a_stream_is_paid_for_when_its_grant_is_revoked_under_it(penniless, owner, worker):
    grant = owner.give("1")
    worker.script.pause_after = 1
    response = penniless.chat(stream=True)
    grants.revoke(grant)
    worker.script.resume.set()
    assert (answer(response).usage["cost"], penniless.balance()) == (Decimal("0.000034"), 0)


def test_a_wallet_in_debt_makes_no_requests_until_new_credit_has_paid_it(penniless, owner):
    bought, _ = grants.add(owner.organisation.wallet_id, 10**9, "purchase", key="bought")
    answer(penniless.chat())
    grants.take_back(bought, refunded_nanos=0, disputed_nanos=10**9)
    offers.offer_model("free", "main", None, input_price_nanos=0, output_price_nanos=0, context_length=8192)
    wait_until(lambda: penniless.chat(model="free").status_code == 402, "even a free model to be refused")
    assert "balance of -$0.000034" in answer(penniless.chat()).error["message"]
    owner.give("1")
    assert penniless.get("/v1/credits")["grants"][0]["remaining"] == Decimal("0.999966")
    assert penniless.chat().ok
