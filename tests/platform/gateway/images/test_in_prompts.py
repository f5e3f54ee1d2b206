"""Images in each format: what a worker gets, what is held and charged, and what is refused."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psutil
import pytest

from draftline.gateway.images import checking, decoder
from draftline.tuning import consent
from draftline.tuning.models import Exchange
from tests.support.calls import Api
from tests.support.formats import CHAT, CONVERSATIONS, MESSAGES, RESPONSES, in_each, last_sent
from tests.support.pictures import MOST_IMAGE_TOKENS, asking_about, data_url, files_sent, image_part, plain
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process
RED, BLUE = plain("red"), plain("blue")


@in_each(*CONVERSATIONS)
def test_a_worker_gets_the_image_in_a_part_of_ours_and_its_count_is_charged(api, worker, wire):
    fields = asking_about(wire, RED)
    fields[wire.prompt_field][0]["content"][1] |= {"uuid": "the client's", "image_embeds": "AAAA"}
    reply = wire.ask(api, **fields)
    [message] = last_sent(worker)["messages"]
    assert message["content"] == [
        {"type": "text", "text": "Which colour?"},
        {"type": "image_url", "image_url": {"url": data_url(RED)}, "uuid": message["content"][1]["uuid"]},
    ]
    assert len(message["content"][1]["uuid"]) == 32
    assert reply.usage["cost"] == 1 - api.balance() == Decimal("0.000131")  # 107 tokens in, and 12 out


def test_the_hold_covers_each_image_before_it_is_sent(api, worker, owner):
    worker.script.pause_after = -1
    with ThreadPoolExecutor(1) as client:
        reply = client.submit(CHAT.ask, api, max_tokens=1, **asking_about(CHAT, RED, BLUE))
        wait_until(lambda: worker.requests, "the worker to have it")
        held_nanos = owner.balance().reserved_nanos
        worker.script.resume.set()
    # A token for each of 15 bytes, 144 for the template, the most for each image, and one of output.
    assert held_nanos == (15 + 144 + 2 * MOST_IMAGE_TOKENS) * 1000 + 2000
    assert reply.result().usage["prompt_tokens"] == 207


def test_a_wallet_that_cannot_pay_for_an_image_sends_none_to_be_run(penniless, owner, worker):
    owner.give("0.0001")
    assert CHAT.ask(penniless, **asking_about(CHAT, RED)).status == 402
    assert not worker.requests


def test_a_workers_cache_knows_one_image_by_another_name_for_each_organisation(api, worker, stranger):
    stranger.give("1")
    for each in (api, api, Api(api.url, stranger.secret)):
        CHAT.ask(each, **asking_about(CHAT, RED))
    first, again, other = (body["messages"][0]["content"][1]["uuid"] for _, body in worker.requests)
    assert first == again != other


def with_results(wire, *images):
    """A conversation that ends with a screenshot from each of several calls."""
    ids, ask = [f"call_{index}" for index in range(len(images))], {"role": "user", "content": "Look"}
    pairs = [(each, [image_part(wire, image)]) for each, image in zip(ids, images, strict=True)]
    if wire is CHAT:
        calls = [{"id": each, "function": {"name": "weather", "arguments": "{}"}} for each in ids]
        results = [{"role": "tool", "tool_call_id": each, "content": parts} for each, parts in pairs]
        return [ask, {"role": "assistant", "tool_calls": calls}, *results]
    if wire is RESPONSES:
        calls = [{"type": "function_call", "call_id": each, "name": "weather", "arguments": "{}"} for each in ids]
        return [ask, *calls, *({"type": "function_call_output", "call_id": c, "output": parts} for c, parts in pairs)]
    calls = [{"type": "tool_use", "id": each, "name": "weather", "input": {}} for each in ids]
    results = [{"type": "tool_result", "tool_use_id": c, "content": parts, "is_error": True} for c, parts in pairs]
    return [ask, {"role": "assistant", "content": calls}, {"role": "user", "content": results}]


@in_each(*CONVERSATIONS)
def test_images_in_tools_results_follow_those_results_in_a_users_message(api, worker, wire):
    assert wire.ask(api, tools=[wire.tool], **{wire.prompt_field: with_results(wire, RED, BLUE)}).status == 200
    messages = last_sent(worker)["messages"]
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert all(each["content"].endswith("[An image, which follows these results.]") for each in messages[2:4])
    assert files_sent(worker) == [RED, BLUE]


def test_counting_tokens_counts_the_images(api):
    body = json.dumps({"model": "tiny", **asking_about(MESSAGES, RED, BLUE)})
    assert api.post(body, "/v1/messages/count_tokens").json() == {"input_tokens": 207}


@in_each(*CONVERSATIONS)
def test_a_bad_image_is_named_and_free_and_reaches_no_worker(api, worker, wire):
    for bad in (RED[:-40], b"", "file:///picture.png", "http://127.0.0.1/picture.png", ""):
        reply = wire.ask(api, **asking_about(wire, RED, bad))
        assert (reply.status, reply.error["code"]) == (400, "invalid_image")
        assert reply.error["param"] == f"{wire.prompt_field}[0].content[2]"
    assert (worker.requests, api.balance()) == ([], 1)


def test_too_many_images_are_refused_before_any_is_read(api):
    reply = CHAT.ask(api, **asking_about(CHAT, *[b"broken"] * 101))
    assert (reply.status, reply.error["param"]) == (400, "messages[0].content[101]")


def decoders():
    return [each for each in psutil.Process().children() if each.is_running() and decoder.__file__ in each.cmdline()]


def test_a_decoder_that_dies_or_hangs_is_replaced_and_a_repeated_image_needs_none(api, worker, monkeypatch):
    assert CHAT.ask(api, **asking_about(CHAT, RED)).status == 200
    [first] = decoders()
    assert not any(name.startswith("DRAFTLINE") for name in first.environ())
    first.suspend()
    monkeypatch.setattr(checking, "DECODE_SECONDS", 0.2)
    assert CHAT.ask(api, **asking_about(CHAT, RED)).status == 200
    assert "could not be decoded" in CHAT.ask(api, **asking_about(CHAT, BLUE)).error["message"]
    monkeypatch.undo()
    assert CHAT.ask(api, **asking_about(CHAT, BLUE)).status == 200
    [second] = decoders()
    second.kill()
    wait_until(lambda: second.status() == psutil.STATUS_ZOMBIE, "it to die")
    assert CHAT.ask(api, **asking_about(CHAT, plain("green"))).status == 200


def test_a_request_with_an_image_is_not_kept_for_tuning(api, owner):
    consent.choose(owner.organisation, owner.user, days=7)
    CHAT.ask(api, **asking_about(CHAT, RED))
    text_only = CHAT.send(api)
    assert [each.request_id for each in Exchange.objects.all()] == [text_only.headers["x-request-id"]]
