"""Images in each format: what a worker gets, what is held and charged, and what is refused."""

import json
import re
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import psutil
import pytest
import requests

from draftline.gateway.images import checking, decoder
from draftline.gateway.metering import prefixes
from draftline.protocol.types import Image, Message, Request, Text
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


def test_a_picture_that_unpacks_to_gigabytes_is_refused_before_it_takes_memory(api):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    png = RED[:12] + header + struct.pack(">I", zlib.crc32(header)) + RED[33:]
    # Merely opening this one would fill a frame, to restore the background from.
    frame = b"!\xf9\x04\x08\0\0\0\0," + struct.pack("<4HB", 0, 0, 20_000, 20_000, 0) + b"\x02\x02D\x01\0;"
    gif = b"GIF89a" + struct.pack("<2H3B", 20_000, 20_000, 0x80, 0, 0) + bytes(6) + frame
    for file in (png, gif):
        assert "has over 50 million pixels" in CHAT.ask(api, **asking_about(CHAT, file)).error["message"]
    [process] = decoders()
    assert int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) < 100_000  # kB


def test_hanging_up_does_not_win_an_organisation_the_other_decoder(api, stranger, monkeypatch):
    stranger.give("1")
    decode, started, release = checking._Decoder.decode, [], threading.Event()

    def slow_for_blue(self, given, side):
        if given == data_url(BLUE).encode():
            started.append(True)
            release.wait()
        return decode(self, given, side)

    monkeypatch.setattr(checking._Decoder, "decode", slow_for_blue)
    try:
        for _ in range(2):
            with pytest.raises(requests.Timeout):
                Api(api.url, api.secret, timeout=0.3).chat(**asking_about(CHAT, BLUE))
        assert Api(api.url, stranger.secret, timeout=20).chat(**asking_about(CHAT, RED)).ok
        assert started == [True]
    finally:
        release.set()


def test_nothing_is_decoded_for_an_empty_wallet(penniless):
    body = json.dumps(MESSAGES.body(**asking_about(MESSAGES, RED)))
    for path in ("/v1/messages", "/v1/messages/count_tokens"):
        assert penniless.post(body, path, **{"idempotency-key": "any"}).status_code == 402
    assert not decoders()


def test_an_image_counts_as_its_tokens_in_what_may_have_been_cached():
    image = Image(data_url(bytes(1 << 20)), "d" * 32, pixels=1024 * 1000)
    request = Request(model="tiny", messages=[Message("user", (image, Text("x" * 4000)))])
    [[text]] = prefixes.hashed(request, "salt", 1)
    assert text.size == pytest.approx(8000, rel=0.05)
