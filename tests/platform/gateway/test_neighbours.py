"""What one caller can make a gateway spend. `tests/benchmarks/neighbours` measures what that costs the others."""

import asyncio
import gc
import gzip
import http.client
import json
import select
import socket
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import requests
from django.contrib.sessions.models import Session
from django.utils import timezone

from draftline.accounts.models import ApiKey
from draftline.catalogue import offers
from draftline.core.turnstile import Turnstile
from draftline.gateway import callers, large_work
from draftline.gateway.generation.operation import GenerationOperation
from draftline.keys import key_limits
from draftline.reports import exports
from draftline.server import bounded_protocol
from draftline.server.allowance import Allowance
from draftline.usage.models import Receipt
from tests.support.calls import HELLO, Api, answer
from tests.support.waiting import wait_until

CHAT, MB = "/v1/chat/completions", 1 << 20


@pytest.fixture
def connect(gateway):
    with ExitStack() as stack:
        address = ("127.0.0.1", int(gateway.url.rpartition(":")[2]))
        yield lambda sent=b"": (plug := stack.enter_context(socket.create_connection(address, 20)), plug.sendall(sent))[
            0
        ]


def head(path, length, key="none"):
    return (
        f"POST {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n".encode()
    )


def response_on(plug):
    response = http.client.HTTPResponse(plug)
    response.begin()
    response.read()
    return response


def is_closed(plug):
    with suppress(ConnectionResetError):
        while plug.recv(MB):
            pass
    return True


def cookies_of(person):
    return {name: each.value for name, each in person.browser.cookies.items()}


def test_a_wrong_key_an_empty_wallet_and_a_limit_are_refused_before_any_body_is_sent(penniless, owner, connect):
    key_limits.change(owner.key, None, requests_per_minute=1)
    keys = ("dl-wrong", owner.secret, owner.secret)
    assert [response_on(connect(head(CHAT, 14 * MB, key))).status for key in keys] == [401, 402, 429]


def test_an_empty_wallet_can_count_tokens_call_a_free_model_and_use_new_credit_at_once(penniless, owner, monkeypatch):
    assert penniless.post(json.dumps({"model": "tiny", "messages": HELLO}), "/v1/messages/count_tokens").ok
    offers.offer_model("free", "main", None, input_price_nanos=0, output_price_nanos=0, context_length=99)
    wait_until(lambda: penniless.chat(model="free").ok, "the free model")
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 3600)
    assert penniless.chat().status_code == 402
    owner.give("1")
    assert penniless.chat().ok


def test_a_caller_at_its_share_of_memory_gets_a_503_and_others_do_not(gateway, api, stranger, connect):
    budget = gateway.config.app.gateway_bodies
    whole = budget.free
    uploads = [connect(head(CHAT, 16 * MB, api.secret)) for _ in range(5)]
    wait_until(lambda: budget.free == whole - 80 * MB, "five uploads")
    refused = response_on(connect(head(CHAT, MB, api.secret)))
    assert (refused.status, refused.headers["retry-after"]) == (503, "2")
    stranger.give("1")
    assert Api(api.url, stranger.secret).chat(padding="a" * MB).ok and api.chat().ok
    for upload in uploads:
        upload.close()
    wait_until(lambda: budget.free == whole, "the memory to come back")


def test_a_slow_upload_is_evicted_for_a_caller_that_holds_less(gateway, api, stranger, connect):
    budget = gateway.config.app.gateway_bodies
    budget.free = 16 * MB
    slow = connect(head(CHAT, 16 * MB, api.secret) + b"{")
    wait_until(lambda: budget.free == 0, "the upload")
    stranger.give("1")
    assert Api(api.url, stranger.secret).chat(padding="a" * MB).ok
    assert response_on(slow).status == 503


@pytest.mark.parametrize("path", [CHAT, "/accounts/login/"])
def test_a_body_that_trickles_is_cut_off_though_it_never_pauses_for_long(api, connect, monkeypatch, path):
    monkeypatch.setattr("draftline.gateway.uploads.GRACE_SECONDS", 0.3)
    plug = connect(head(path, 400, api.secret))
    plug.settimeout(0.05)
    for _ in range(399):
        plug.sendall(b" ")
        with suppress(TimeoutError):
            assert plug.recv(12) == b"HTTP/1.1 408"
            break
    else:
        pytest.fail("it was still being read")
    plug.settimeout(20)
    assert is_closed(plug)


def test_a_packed_body_is_counted_as_it_is_unpacked(gateway, api):
    gateway.config.app.gateway_bodies.free = 2 * MB
    bodies = [json.dumps({"model": "tiny", "messages": HELLO, "padding": "a" * size}) for size in (MB, 3 * MB)]
    statuses = [api.post(gzip.compress(body.encode()), **{"content-encoding": "gzip"}).status_code for body in bodies]
    assert statuses == [200, 503]


def test_the_more_work_a_body_is_the_further_it_is_from_the_event_loop(api, monkeypatch):
    threads, start = [], GenerationOperation.__init__

    def noting(*arguments):
        threads.append(threading.current_thread().name.partition("_")[0])
        start(*arguments)

    monkeypatch.setattr(GenerationOperation, "__init__", noting)
    assert all(api.chat(padding=each).ok for each in ("a" * 50_000, "a" * MB, [0] * 5000, "a" * 3 * MB, [0] * 50_000))
    assert threads[1:] == ["large", "large", "largest", "largest"] and not threads[0].startswith("large")


def test_a_running_request_is_counted_at_what_it_keeps(gateway, api, worker):
    budget, worker.script.pause_after = gateway.config.app.gateway_bodies, 1
    whole, text = budget.free, "\N{GRINNING FACE}" + "a" * MB
    with closing(api.chat(messages=[{"role": "user", "content": text}], padding=text, stream=True)):
        assert MB < whole - budget.free < 1.1 * MB
    worker.script.resume.set()
    assert large_work.bytes_in_memory({"prompt": [text, list(range(1000, 2000))]}) > 4 * MB + 28_000


def test_a_whole_answer_takes_only_its_texts_room_and_with_none_is_refused_free(gateway, api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.generation.kept_answer.UNCOUNTED_BYTES", 0)
    budget, worker.script.tokens, worker.script.tokens_a_chunk = gateway.config.app.gateway_bodies, 400, 1
    budget.free = whole = 40_000
    assert answer(api.chat()).text == "word " * 400
    balance, refused = api.balance(), api.chat(logprobs=True)
    assert (refused.status_code, "no room" in refused.text, api.balance()) == (429, True, balance)
    assert answer(api.chat(logprobs=True, stream=True)).text == "word " * 400
    wait_until(lambda: budget.free == whole, "the memory to come back")


def test_however_a_request_ends_its_prompt_is_freed_without_the_collector(gateway, api, worker, monkeypatch):
    messages, budget = [{"role": "user", "content": "a" * MB}], gateway.config.app.gateway_bodies
    whole = budget.free

    def hang_up():
        worker.script.pause_after = 1
        api.chat(messages=messages, stream=True).close()

    def fail_on_the_worker():
        worker.script.refusal = 500, {"message": "boom"}
        assert api.chat(messages=messages).status_code == 502

    def ours():
        """Blocks as large as the prompt that the gateway made, and not the client or the worker."""
        made_here = [tracemalloc.Filter(True, "*/platform/draftline/*")]
        return [each for each in tracemalloc.take_snapshot().filter_traces(made_here).traces if each.size >= MB]

    gc.disable()
    tracemalloc.start()
    try:
        for end in (
            lambda: answer(api.chat(messages=messages)),
            lambda: api.chat(messages=messages, n=0),
            lambda: api.chat(messages=messages, model="none"),
            hang_up,
            fail_on_the_worker,
        ):
            end()
            wait_until(lambda: budget.free == whole, "the request's end")
            wait_until(lambda: not ours(), f"the prompt to be freed after {end}", seconds=5)
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(("limit", "value"), [("MOST_CALLS", 0), ("SPARE_FILES", 2**63)])
def test_a_process_takes_only_so_many_calls(api, monkeypatch, limit, value):
    monkeypatch.setattr(f"draftline.gateway.limits.{limit}", value)
    assert "too many requests" in answer(api.chat()).error["message"]


def test_exports_stop_at_their_cap_and_hold_up_no_other_lane(gateway, api, owner, developer, stranger, monkeypatch):
    goes_on, started = threading.Event(), []

    def rows(*_):
        started.append(1)
        assert goes_on.wait(60)
        yield from ()

    monkeypatch.setattr(exports, "rows", rows)
    people = [cookies_of(person) for person in (owner, developer, stranger)]
    assert all(requests.get(f"{api.url}/keys/", cookies=each).ok for each in people)  # by which they are known
    with ThreadPoolExecutor(15) as threads:
        asked = [threads.submit(requests.get, f"{api.url}/requests/export.csv", cookies=each) for each in people * 5]
        try:
            wait_until(lambda: sum(each.done() for each in asked) == 7 and len(started) == 4, "the lane to fill")
            refused = next(each.result() for each in asked if each.done())
            assert (refused.json()["error"]["code"], refused.headers["retry-after"]) == ("overloaded", "2")
            assert requests.get(f"{api.url}/keys/", cookies=people[0]).ok and api.get("/v1/models") and api.chat().ok
            assert len(started) == 4
        finally:
            goes_on.set()
    assert sorted(each.result().status_code for each in asked) == [200] * 8 + [503] * 7


def test_a_request_whose_client_left_the_queue_is_not_run(gateway, owner, connect, monkeypatch):
    lane, goes_on, started = gateway.config.app.django.lanes.exports, threading.Event(), []
    monkeypatch.setattr(exports, "rows", lambda *_: started.append(1) or (goes_on.wait(60) and []))
    lane.slots, cookie = 1, f"draftline_session={cookies_of(owner)['draftline_session']}"
    request = f"GET /requests/export.csv HTTP/1.1\r\nhost: a\r\ncookie: {cookie}\r\n\r\n".encode()
    first = connect(request)
    wait_until(lambda: started, "the first export")
    with connect(request):
        wait_until(lambda: lane._waiting, "the second to queue")
    wait_until(lambda: len(gateway.server_state.connections) == 1, "the second to leave")
    goes_on.set()
    assert response_on(first).status == 200
    wait_until(lambda: not lane._running, "the lane to empty")
    assert started == [1]


def test_a_wrong_key_is_refused_without_a_slot_and_a_browser_is_told_in_words(gateway, api):
    lanes = gateway.config.app.django.lanes
    for lane in (lanes.reads, lanes.pages):
        lane.slots = lane._most_waiting = 0
    statuses = [
        requests.get(f"{api.url}/v1/models", headers=each.headers).status_code for each in (Api("", "dl-"), api)
    ]
    assert statuses == [401, 503]
    assert requests.get(api.url, headers={"accept": "text/html"}).text.startswith("The service is busy")


def test_responses_that_nobody_reads_are_dropped_once_they_fill_the_budget(gateway, api):
    budget, whole = gateway.config.app.django_bodies, requests.get(f"{api.url}/api/v1/schema").content
    wait_until(lambda: not budget._held, "the first response's end")
    budget.free = 3 * len(whole)
    gateway.servers[0].sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with ExitStack() as stack:
        plugs = [stack.enter_context(socket.socket()) for _ in range(2)]
        for plug in plugs:
            plug.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            plug.connect(("127.0.0.1", int(api.url.rpartition(":")[2])))
            plug.sendall(b"GET /api/v1/schema HTTP/1.1\r\nhost: a\r\n\r\n")
            plug.recv(1, socket.MSG_PEEK)
            wait_until(lambda: budget.free <= len(whole), "the response to be counted")
        assert response_on(plugs[1]).status == 200
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            response_on(plugs[0])


@pytest.mark.parametrize(
    "sent", [head(CHAT, 0), head("/accounts/login/", 9000) + bytes(5000), b"GET /api/v1/schema HTTP/1.1\r\n\r\n"]
)
def test_a_closed_connection_is_freed_without_the_collector(gateway, connect, sent):
    connections = gateway.server_state.connections
    gc.disable()
    try:
        with connect(sent):
            wait_until(lambda: any(each.cycle for each in connections), "the request")
            [ours] = map(weakref.ref, connections)
        wait_until(lambda: ours() is None, "the connection to be freed", seconds=10)
    finally:
        gc.enable()


def test_a_head_has_limits(connect):
    def status(headers):
        return response_on(connect(b"GET /healthz HTTP/1.1\r\n%b\r\n" % headers)).status

    assert [status(b"cookie: %b\r\n" % (b"a" * size)) for size in (32_000, 50_000)] == [200, 431]
    assert [status(b"a: b\r\n" * count) for count in (200, 201)] == [200, 431]


def test_trailers_and_pipelining_have_limits(connect):
    chunked = b"POST /accounts/login/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n"
    assert is_closed(connect(chunked + b"a: " + b"b" * 60_000))
    assert is_closed(connect(b"GET /healthz HTTP/1.1\r\n\r\n" * 100))
    plug, received = connect(b"GET /healthz HTTP/1.1\r\n\r\n" * 10), b""
    while received.count(b"200 OK") < 10:
        received += plug.recv(MB) or pytest.fail("it was closed")


def test_a_head_that_never_ends_is_dropped_for_newer_ones_or_in_time(gateway, connect, monkeypatch):
    monkeypatch.setattr(bounded_protocol, "MOST_UNFINISHED_HEADS", 1)
    oldest = connect(b"GET /healthz HTTP/1.1\r\n")
    wait_until(lambda: bounded_protocol.BoundedProtocol._unfinished, "the first head")
    newer = connect(b"GET /healthz HTTP/1.1\r\n")
    assert is_closed(oldest)
    newer.sendall(b"\r\n")
    assert response_on(newer).status == 200
    gateway.config.timeout_keep_alive = 0.1
    assert is_closed(connect())


def test_a_body_in_tiny_chunks_is_read_whole_between_rests(api, connect, monkeypatch):
    must_rest, rests = Allowance.must_rest, []
    monkeypatch.setattr(Allowance, "must_rest", lambda *read: rests.append(must_rest(*read)) or rests[-1])
    body = json.dumps({"model": "tiny", "messages": HELLO, "padding": "a" * 30_000}).encode()
    start = head(CHAT, 0, api.secret).replace(b"content-length: 0", b"transfer-encoding: chunked")
    assert response_on(connect(start + b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")).status == 200
    assert sum(rests) >= 10


def test_a_burst_of_strangers_waits_for_turns_and_a_known_key_and_probes_do_not(gateway, api, connect, monkeypatch):
    assert api.chat().ok
    turn_of, held_back = Turnstile.turn_of, []

    def holding_strangers(turnstile, caller, **options):
        if not isinstance(caller, tuple):
            return turn_of(turnstile, caller, **options)
        held_back.append(asyncio.Future())
        return held_back[-1]

    monkeypatch.setattr(Turnstile, "turn_of", holding_strangers)
    waiting = connect(head(CHAT, 0))
    wait_until(lambda: held_back, "the stranger's request")
    assert api.chat().ok and all(requests.get(api.url + path).ok for path in ("/healthz", "/readyz", "/status/"))
    assert requests.get(f"{api.url}/v1/models", headers=api.headers | {"padding": "a" * 9000}).ok
    assert not select.select([waiting], [], [], 0)[0]
    [turn] = held_back
    turn.get_loop().call_soon_threadsafe(turn.set_result, None)
    assert response_on(waiting).status == 401


def test_a_request_takes_a_turn_after_each_batch_that_it_was_in(api, owner, monkeypatch):
    enter, turns = Turnstile.enter, []
    monkeypatch.setattr(Turnstile, "enter", lambda *at, **how: turns.append((at[1], bool(how))) or enter(*at, **how))
    assert api.chat().ok
    assert turns == [(owner.organisation.pk, goes_first) for goes_first in (False, True, True)]


def test_a_revoked_key_and_an_ended_session_lose_their_owners_turns(gateway, api, owner, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    known, cookies = gateway.config.app.known, cookies_of(owner)

    def ask():
        page = requests.get(f"{api.url}/keys/", cookies=cookies, allow_redirects=False)
        return requests.get(f"{api.url}/v1/models", headers=api.headers).status_code, page.status_code

    assert (ask(), len(known._owners)) == ((200, 200), 2)
    ApiKey.objects.update(revoked_at=timezone.now())
    Session.objects.all().delete()
    assert (ask(), len(known._owners)) == ((401, 302), 0)


def test_little_of_a_body_is_read_until_its_key_has_been_checked(gateway, api, connect, monkeypatch):
    goes_on, load = threading.Event(), callers.load
    monkeypatch.setattr(callers, "load", lambda hashes: goes_on.wait(60) and load(hashes))
    body = json.dumps({"model": "tiny", "messages": HELLO, "padding": "a" * 50_000}).encode()
    try:
        plug = connect(head(CHAT, len(body), api.secret) + body)
        wait_until(lambda: any(each.flow.read_paused for each in gateway.server_state.connections), "the pause")
        assert 0 < max(len(each.cycle.body) for each in gateway.server_state.connections) < 4096
    finally:
        goes_on.set()
    assert response_on(plug).status == 200


def test_a_client_that_leaves_after_a_large_body_is_seen_to(api, worker, owner):
    worker.script.pause_after = 1
    api.chat(padding="a" * 90_000, stream=True).close()
    wait_until(lambda: Receipt.objects.filter(outcome="hung_up").exists(), "the hang-up")


def test_refusals_are_sent_no_faster_than_their_allowance_and_hold_up_no_answer(gateway, api, connect, monkeypatch):
    monkeypatch.setattr("draftline.server.refusal_pace.REFUSALS_A_SECOND", 0.01)
    assert response_on(connect(head(CHAT, 0))).status == 401
    waiting = connect(head(CHAT, 0))
    assert (api.chat().status_code, api.chat(n=0).status_code) == (200, 400)
    waiting.settimeout(0.1)
    with pytest.raises(TimeoutError):
        waiting.recv(1)
    monkeypatch.setattr("draftline.server.refusal_pace.MOST_WAITING", 1)
    assert response_on(connect(head(CHAT, 0))).status == 401


def test_many_copies_of_a_streamed_choice_are_each_whole(api):
    texts = [""] * 9
    for chunk in api.sdk().chat.completions.create(model="tiny", messages=HELLO, temperature=0, n=9, stream=True):
        for choice in chunk.choices:
            texts[choice.index] += choice.delta.content or ""
    assert texts == ["word " * 12] * 9
