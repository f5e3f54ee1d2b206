from decimal import Decimal

import openai
import pytest
import requests

from draftline.catalogue import offers
from draftline.fleet.models import Pool
from draftline.usage.models import Receipt
from tests.support.calls import HELLO, Api, answer, events
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres

COST = Decimal("0.000034")  # 10 tokens in and 12 out


def test_the_sdk_streams_text_and_then_usage(api):
    chunks = list(
        api.sdk().chat.completions.create(
            model="tiny", messages=HELLO, stream=True, stream_options={"include_usage": True}
        )
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == "word " * 12
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert chunks[-1].choices == []
    assert (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == (10, 12)


def test_usage_rides_on_the_finishing_chunk_unless_it_was_asked_for(api):
    *chunks, done = events(api.chat(stream=True))
    assert done == "[DONE]"
    assert all(chunk["choices"] for chunk in chunks)
    assert (chunks[-1]["choices"][0]["finish_reason"], chunks[-1]["usage"]["cost"]) == ("stop", COST)


def test_the_sdk_reads_a_whole_response(api):
    completion = api.sdk().chat.completions.create(model="TINY", messages=HELLO)
    assert (completion.choices[0].message.content, completion.usage.total_tokens) == ("word " * 12, 22)


def test_usage_explains_cost_and_speed(api, stream):
    usage = answer(api.chat(stream=stream)).usage
    assert usage["cost"] == COST
    assert usage["timing"]["first_token_ms"] > 0
    assert usage["timing"]["tokens_per_second"] > 0
    assert usage["speculation"] == {"mode": "exact", "steps": 4, "drafted": 28, "accepted": 8, "acceptance_length": 3}


def test_the_balance_has_fallen_by_the_cost_when_usage_arrives(api):
    for count in range(1, 6):
        usage = next(event["usage"] for event in events(api.chat(stream=True)) if "usage" in event)
        credits = api.get("/v1/credits")
        assert (credits["balance"], credits["reserved"]) == (1 - count * usage["cost"], 0)


def test_the_receipt_is_found_by_either_id(api, stream):
    response = api.chat(stream=stream, temperature=0.5, max_tokens=99)
    result = answer(response)
    receipt = api.get("/v1/generation", id=result.id)
    assert receipt == api.get("/v1/generation", id=response.headers["x-request-id"])
    assert (receipt["id"], receipt["cost"], receipt["outcome"]) == (result.id, COST, "completed")
    assert receipt["sampling"] == {"temperature": Decimal("0.5"), "max_tokens": 99}
    assert (receipt["streamed"], receipt["estimated"]) == (stream, False)


def test_ids_are_ours_whatever_the_client_and_the_worker_send(api):
    body = '{"model": "tiny", "messages": [{"role": "user", "content": "Say hello to me please"}]}'
    responses = [api.post(body, **{"x-request-id": "same"}) for _ in range(2)]
    assert len({response.json()["id"] for response in responses}) == 2
    assert len({response.headers["x-request-id"] for response in responses} - {"same"}) == 2
    assert api.balance() == 1 - 2 * COST


def test_the_worker_gets_only_listed_fields_and_none_of_the_clients_headers(api, worker):
    fields = {"temperature": 0, "max_completion_tokens": 5, "user": "a\0b", "kv_transfer_params": {"x": 1}}
    assert answer(api.chat(**fields)).finish_reason == "length"
    [(headers, body)] = worker.requests
    assert "authorization" not in headers
    assert body.pop("cache_salt")
    assert body == {
        "model": "tiny",
        "messages": HELLO,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "temperature": 0,
        "max_tokens": 5,
    }


def test_each_organisation_has_a_cache_salt_of_its_own(api, worker, stranger):
    stranger.give("1")
    for caller in (api, api, Api(api.url, stranger.secret)):
        answer(caller.chat(cache_salt="mine"))
    first, second, third = (body["cache_salt"] for _, body in worker.requests)
    assert first == second != third


def test_roles_and_parts_are_put_in_the_workers_terms(api, worker):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    given = [("developer", "Be brief"), ("assistant", None), ("user", parts)]
    answer(api.chat(messages=[{"role": role, "content": content} for role, content in given]))
    sent = [(message["role"], message["content"]) for message in worker.requests[0][1]["messages"]]
    assert sent == [("system", "Be brief"), ("assistant", ""), ("user", "a\nb")]


@pytest.mark.parametrize("tokenizes", [True, False])
@pytest.mark.parametrize(("max_tokens", "expected"), [(32_000, 12), (8_191, 12), (10**30, 12), (9, 9)])
def test_max_tokens_is_only_a_ceiling(penniless, owner, worker, max_tokens, expected, tokenizes):
    worker.script.tokenizes = tokenizes
    owner.give("0.01")
    assert answer(penniless.chat(max_tokens=max_tokens)).usage["completion_tokens"] == expected


@pytest.mark.parametrize(("tokenizes", "expected"), [(True, 7), (False, 6)])
def test_max_tokens_holds_for_a_prompt_of_more_bytes_than_the_context(api, worker, tokenizes, expected):
    worker.script.tokenizes = tokenizes
    result = answer(api.chat(messages=[{"role": "user", "content": "lengthy " * 2000}], max_tokens=7))
    assert (result.finish_reason, result.usage["completion_tokens"]) == ("length", expected)
    assert result.text == "word " * expected
    assert "stopped_by" not in result.usage


def test_switching_speculation_off_reaches_the_worker_and_shows(api, worker):
    worker.script.speculates = False
    assert "speculation" not in answer(api.chat()).usage
    usage = answer(api.chat(speculation={"mode": "off"})).usage
    assert worker.requests[1][1]["speculation"] == {"mode": "off"}
    assert (usage["speculation"]["mode"], usage["speculation"]["acceptance_length"]) == ("off", 1)


@pytest.mark.parametrize(("counts", "tokens", "estimated"), [("at the end", 12, False), ("never", 15, True)])
def test_a_worker_without_running_counts_is_still_metered(api, worker, counts, tokens, estimated):
    worker.script.counts = counts
    assert answer(api.chat(stream=True)).text == "word " * 12
    receipt = Receipt.objects.get()
    assert (receipt.completion_tokens, receipt.estimated, receipt.cost_nanos > 0) == (tokens, estimated, True)


def test_a_running_request_keeps_the_price_of_its_admission(api, worker):
    worker.script.pause_after = 1
    response = api.chat(stream=True)
    worker.script.pause_after = None
    offers.offer_model("tiny", "main", None, input_price_nanos=0, output_price_nanos=0, context_length=8192)
    wait_until(lambda: answer(api.chat()).usage["cost"] == 0, "the new price")
    worker.script.resume.set()
    assert answer(response).usage["cost"] == COST


def test_the_sdk_sees_an_empty_wallet_as_a_402_that_says_how_to_add_credit(penniless, worker):
    with pytest.raises(openai.APIStatusError) as refusal:
        penniless.sdk().chat.completions.create(model="tiny", messages=HELLO, stream=True)
    assert (refusal.value.status_code, refusal.value.code) == (402, "insufficient_quota")
    assert f"{penniless.url}/credits/" in refusal.value.message
    assert (worker.requests, Receipt.objects.count()) == ([], 0)


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v1/models", "/v1/nothing", "/accounts/login/"])
def test_every_response_has_a_request_id(gateway, path):
    assert requests.get(gateway.url + path).headers["x-request-id"].startswith("req_")


def test_relaxed_speculation_reaches_a_worker_that_has_it_and_is_labelled(api, worker):
    Pool.objects.update(supported_parameters=["relaxed_speculation"])
    result = answer(api.chat(speculation={"mode": "relaxed", "top_k": 3}))
    assert worker.requests[0][1]["speculation"] == {"mode": "relaxed", "top_k": 3}
    assert result.usage["speculation"]["mode"] == "relaxed"
    assert api.get("/v1/generation", id=result.id)["sampling"] == {"relaxed_top_k": 3}


def test_the_same_text_is_promised_only_by_a_lone_pool_whose_workers_promise_it(api):
    def promises():
        return api.get("/v1/models")[0]["reproducible"]

    assert not promises()
    Pool.objects.update(supported_parameters=["seed", "reproducible"])
    assert (promises(), "reproducible" in api.get("/v1/models")[0]["supported_parameters"]) == (True, False)
    offers.offer_model("tiny", "second", None, input_price_nanos=1, output_price_nanos=1, context_length=8192)
    Pool.objects.update(supported_parameters=["seed", "reproducible"])
    assert not promises()
