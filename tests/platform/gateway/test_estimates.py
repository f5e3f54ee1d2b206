"""What is cut, and what is charged, where a worker's own counts are late or missing."""

import pytest
import requests

from draftline.catalogue import offers
from draftline.usage.models import Receipt
from tests.support.calls import answer, events
from tests.support.formats import CHAT, COMPLETIONS, CONVERSATIONS
from tests.support.waiting import wait_until

LONG_WORD = "magnanimous "  # three times the usual bytes of a token


def hang_up(response):
    receipts = Receipt.objects.filter(outcome="hung_up", request_id=response.headers["x-request-id"])
    next(events(response))
    response.close()
    return wait_until(receipts.first, "the receipt")


@pytest.mark.parametrize("max_tokens", [None, 32_000])
@pytest.mark.parametrize(("prompt", "output"), [(6600, 12), (5, 7000)])
def test_an_estimate_never_cuts_an_answer_that_fits_the_context(api, worker, max_tokens, prompt, output):
    worker.script.counts, worker.script.word, worker.script.tokens = "at the end", LONG_WORD, output
    worker.script.tokens_a_chunk = 50
    for _ in ("before the gateway knows how this worker counts", "after"):
        result = answer(api.chat(messages=[{"role": "user", "content": LONG_WORD * prompt}], max_tokens=max_tokens))
        assert (result.finish_reason, result.text) == ("stop", LONG_WORD * output)
        assert (result.usage["prompt_tokens"], result.usage["completion_tokens"]) == (prompt + 5, output)


@pytest.mark.parametrize("counts", ["running", "at the end"])
def test_a_hang_up_pays_for_prompts_as_the_worker_counts_them(api, worker, counts):
    worker.script.counts, worker.script.pause_after = counts, 0  # when only the first choice has begun
    body = {"model": "tiny", "prompt": [LONG_WORD * 450] * 4, "echo": True, "stream": True}
    receipt = hang_up(requests.post(f"{api.url}/v1/completions", json=body, headers=api.headers, stream=True))
    assert (receipt.prompt_tokens, receipt.estimated) == (1800, True)


@pytest.fixture
def _cheap_when_cached(worker):
    prices = {"input_price_nanos": 10**9, "cached_input_price_nanos": 10**8, "output_price_nanos": 10**9}
    offers.offer_model("tiny", "main", None, context_length=8192, **prices)


@pytest.mark.usefixtures("_cheap_when_cached")
def test_a_hang_up_pays_the_cached_price_for_what_was_cached_or_may_have_been(api, worker):
    worker.script.pause_after = 1
    for wire, worker.script.states_cached_early, worker.script.cached_tokens, expected in [
        *((wire, True, 8, (8, False, 5800)) for wire in CONVERSATIONS),
        (CHAT, True, 0, (0, False, 13_000)),
        (CHAT, False, 8, (10, True, 4000)),  # it has been sent before
        (COMPLETIONS, True, 0, (0, True, 13_000)),
    ]:
        receipt = hang_up(wire.send(api, stream=True))
        assert (receipt.cached_tokens, receipt.estimated, receipt.cost_nanos) == expected


@pytest.mark.usefixtures("_cheap_when_cached")
def test_where_it_has_not_said_only_what_the_organisation_sent_before_counts_as_cached(api, worker):
    worker.script.states_cached_early, worker.script.pause_after = False, 1
    old, new = "word " * 1000, "else " * 1000

    def cached(wire, text):
        asked = {"prompt": text} if wire is COMPLETIONS else {"messages": [{"role": "user", "content": text}]}
        receipt = hang_up(wire.send(api, stream=True, **asked))
        assert receipt.cost_nanos == 1000 * (receipt.prompt_tokens + 3) - 900 * receipt.cached_tokens
        return receipt.cached_tokens

    for wire, whole in ((COMPLETIONS, 1000), (CHAT, 1005)):
        assert [cached(wire, old), cached(wire, old), cached(wire, new + old)] == [0, whole, 0]
        assert 1000 <= cached(wire, old + new) <= 1070


@pytest.mark.usefixtures("_cheap_when_cached")
def test_so_it_is_for_an_answer_that_the_gateway_cuts(penniless, owner, worker):
    owner.give("0.0007")
    worker.script.cached_tokens, worker.script.tokens = 8, 900
    for fields, worker.script.states_cached_early, expected in [
        ({"max_tokens": 3}, False, (8, False)),  # it ends by itself, so the count comes
        ({"stop": "word " * 3}, True, (8, False)),
        ({"stop": "word " * 3}, False, (10, True)),
        ({}, False, (10, True)),  # out of credit
    ]:
        usage, receipt = answer(penniless.chat(**fields)).usage, Receipt.objects.latest("pk")
        assert (usage["prompt_tokens_details"]["cached_tokens"], receipt.estimated) == expected
    assert receipt.stopped_by == "credit"


def test_no_cache_hit_is_made_up_where_it_would_not_change_the_price(api, worker):
    worker.script.states_cached_early, worker.script.pause_after = False, 1
    receipt = hang_up(api.chat(stream=True))
    assert (receipt.cached_tokens, receipt.estimated) == (0, False)


def test_endless_tool_calls_are_cut_and_what_was_delivered_is_charged(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.protocol.worker.tool_calls.MAX_CALLS", 4)
    worker.script.calls = [("look", "{}")] * 9
    body = api.chat().json()
    assert (body["choices"][0]["finish_reason"], len(body["choices"][0]["message"]["tool_calls"])) == ("length", 4)
    assert (body["usage"]["completion_tokens"], api.balance() < 1) == (12 + 3 * 4, True)


def test_a_chunk_with_megabytes_of_logprobs_is_no_failure(api, worker):
    worker.script.tokens = worker.script.tokens_a_chunk = 1000
    assert answer(api.chat(logprobs=True, top_logprobs=20)).usage["completion_tokens"] == 1000
