"""What a collector gets for each kind of call."""

import json
import time
from contextlib import closing

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from draftline.batches import checking
from draftline.catalogue import aliases
from draftline.fleet.models import Pool
from draftline.fleet.workers import adding
from draftline.usage.models import Receipt
from tests.support import batches
from tests.support.calls import HELLO, Api, answer, events
from tests.support.collector import attributes
from tests.support.other_kinds import other_kinds_on_offer
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CHAT = json.dumps({"model": "tiny", "messages": HELLO})


def traceparent(flags="01", trace=TRACE):
    return f"00-{trace}-{PARENT}-{flags}"


def names(spans):
    return [span.name for span in spans]


def failed(spans):
    return [span.name for span in spans if span.status.code == Status.STATUS_CODE_ERROR]


def sent_to(worker):
    return worker.requests[-1][0].get("traceparent")


def test_a_request_is_a_trace_that_agrees_with_its_receipt(api, owner, worker, collector, stream):
    worker.script.cached_tokens, began = 4, time.time_ns()
    answer(response := api.chat(stream=stream, temperature=0.5, max_tokens=50))
    root, hold, queue, on_worker, settle, first_token = spans = collector.trace_of(response)
    assert names(spans) == ["chat tiny", "hold", "queue", "worker", "settle", "first_token"]
    receipt = Receipt.objects.get()
    of_streams = {"gen_ai.request.stream": True, "gen_ai.response.time_to_first_chunk": receipt.first_token_ms / 1000}
    assert attributes(root) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "draftline",
        "gen_ai.request.model": "tiny",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.model": "tiny",
        "gen_ai.response.id": receipt.response_id,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "gen_ai.usage.output_tokens": 12,
        "http.request.method": "POST",
        "http.route": "/v1/chat/completions",
        "http.response.status_code": 200,
        "draftline.request.id": receipt.request_id,
        "draftline.organisation.id": owner.organisation.pk,
        "draftline.key.id": owner.key.pk,
        "draftline.outcome": "completed",
        "draftline.service_tier": "default",
        "draftline.cost_nanos": 34_000,
        "draftline.speculation.acceptance_length": 3.0,
        **(of_streams if stream else {}),
    }
    port = int(worker.url.rpartition(":")[2])
    assert attributes(on_worker) == {"draftline.pool": "main", "server.address": "127.0.0.1", "server.port": port}
    assert (root.kind, on_worker.kind, root.parent_span_id) == (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CLIENT, b"")
    assert (first_token.parent_span_id, failed(spans)) == (on_worker.span_id, [])
    assert len({span.span_id for span in spans}) == 6
    before = [began, root.start_time_unix_nano, hold.start_time_unix_nano, hold.end_time_unix_nano]
    before += [queue.start_time_unix_nano, queue.end_time_unix_nano, first_token.start_time_unix_nano]
    after = [on_worker.end_time_unix_nano, settle.start_time_unix_nano, settle.end_time_unix_nano]
    times = [*before, first_token.end_time_unix_nano, *after, root.end_time_unix_nano, time.time_ns()]
    assert times == sorted(times)
    assert sent_to(worker) == f"00-{root.trace_id.hex()}-{on_worker.span_id.hex()}-01"


def test_settings_have_the_conventions_types(api, collector):
    root, *_ = collector.trace_of(api.chat(temperature=1, top_k=40, n=2))
    kinds = {
        name: type(attributes(root)[f"gen_ai.request.{name}"]) for name in ("temperature", "top_k", "choice.count")
    }
    assert kinds == {"temperature": float, "top_k": int, "choice.count": int}


def test_the_callers_trace_is_continued_unless_its_header_is_malformed(api, worker, collector):
    for header in (traceparent(), traceparent("00"), f"01-{TRACE}-{PARENT}-01-more"):
        spans = collector.trace_of(api.post(CHAT, traceparent=header, tracestate="=,,é"))
        assert ({span.trace_id.hex() for span in spans}, spans[0].parent_span_id.hex()) == ({TRACE}, PARENT)
        assert sent_to(worker) == f"00-{TRACE}-{spans[3].span_id.hex()}-01"
    for header in (
        *("", "é", "a" * 9000, traceparent().upper(), traceparent("1"), traceparent("01-more"), traceparent("zz")),
        *(traceparent(trace="0" * 32), f"00-{TRACE}-{'0' * 16}-01", f"ff-{TRACE}-{PARENT}-01"),
    ):
        root, *_ = collector.trace_of(response := api.post(CHAT, traceparent=header))
        assert (response.status_code, root.parent_span_id) == (200, b"")
        assert root.trace_id.hex() not in (TRACE, "0" * 32)


def test_nothing_that_a_caller_or_a_worker_wrote_is_exported(api, worker, collector):
    aliases.point("hush-alias", "tiny", None)
    worker.script.word = "hush "
    headers = dict.fromkeys(("x-client-request-id", "x-draftline-tag", "user-agent", "idempotency-key"), "hush")
    headers |= {"traceparent": traceparent(), "tracestate": "hush=hush", "baggage": "hush=hush"}
    body = {"model": "hush-alias", "messages": [{"role": "user", "content": "hush"}], "user": "hush", "stop": "hush!"}
    responses = [api.post(json.dumps(body), "/v1/chat/completions?hush", **headers)]
    assert "hush" not in str(dict(worker.requests[-1][0]))
    responses.append(stored := api.post(json.dumps({"model": "tiny", "input": "hush"}), "/v1/responses"))
    responses += [api.chat(model="hush"), api.chat(chat_template_kwargs={"hush": 1})]
    worker.script.refusal = 400, {"message": "hush", "code": "hush", "param": "hush"}
    responses.append(api.chat())
    assert [response.status_code for response in responses] == [200, 200, 404, 400, 400]
    roots = [collector.trace_of(response)[0] for response in responses]
    assert names(roots) == ["chat tiny", "chat tiny", "chat", "chat", "chat tiny"]
    exported = b"".join(export.body for export in collector.exports)
    for secret in ("hush", api.secret, stored.json()["id"][-24:]):
        assert secret.encode() not in exported


def test_a_refusal_is_traced_only_with_a_valid_key_and_is_no_fault(penniless, collector):
    assert Api(penniless.url, "wrong").chat().status_code == 401
    [root] = collector.trace_of(penniless.chat())
    assert {"error.type": "insufficient_quota", "http.response.status_code": 402}.items() <= attributes(root).items()
    assert (len(collector.spans), failed([root])) == (1, [])


def test_each_try_on_a_worker_is_a_span(api, worker, collector):
    with closing(ScriptedWorker(context=8192)) as other:
        adding.register(other.url, "main", None)
        failures = iter([{"refusal": (500, {})}])
        worker.script.reply = other.script.reply = lambda body: next(failures, {})
        spans = collector.trace_of(api.chat())
    assert names(spans) == ["chat tiny", "hold", "queue", "worker", "queue", "worker", "settle", "first_token"]
    assert (failed(spans), attributes(spans[3])["error.type"]) == (["worker"], "worker_failed")
    assert "error.type" not in attributes(spans[0]) | attributes(spans[5])
    assert spans[-1].parent_span_id == spans[5].span_id
    assert {sent_to(each).split("-")[2] for each in (worker, other)} == {spans[n].span_id.hex() for n in (3, 5)}


def test_a_stream_that_breaks_is_a_fault_and_one_that_is_left_is_not(api, worker, collector):
    worker.script.pause_after = 1
    with api.chat(stream=True) as left:
        next(events(left))
    spans = collector.trace_of(left)
    assert (attributes(spans[0])["draftline.outcome"], failed(spans)) == ("hung_up", [])
    worker.script.then = b""
    reading = events(broken := api.chat(stream=True))
    next(reading)
    worker.script.resume.set()
    assert answer(broken, reading).error
    spans = collector.trace_of(broken)
    wanted = {"error.type": "worker_failed", "http.response.status_code": 200, "draftline.cost_nanos": 0}
    assert wanted.items() <= attributes(spans[0]).items()
    assert failed(spans) == ["chat tiny", "worker"]


def test_the_other_routes_have_their_own_operations(api, worker, collector):
    with other_kinds_on_offer():
        models = {each["kind"]: each["id"] for each in api.get("/v1/models")}
        for path, operation, body in (
            ("/v1/embeddings", "embeddings", {"model": models["embedding"], "input": "a b"}),
            ("/v1/rerank", "rerank", {"model": models["rerank"], "query": "a", "documents": ["b"]}),
            ("/v1/completions", "text_completion", {"model": "tiny", "prompt": "a"}),
        ):
            spans = collector.trace_of(api.post(json.dumps(body), path))
            assert names(spans)[:5] == [f"{operation} {body['model']}", "hold", "queue", "worker", "settle"]
            assert attributes(spans[0])["draftline.cost_nanos"] == Receipt.objects.latest("pk").cost_nanos > 0
    assert names(collector.trace_of(api.post(CHAT, "/v1/messages/count_tokens"))) == ["count_tokens tiny"]


def test_a_worker_that_embeds_gets_the_traceparent(api, worker, collector):
    Pool.objects.update(kind="embedding")
    spans = collector.trace_of(api.post(json.dumps({"model": "tiny", "input": "a"}), "/v1/embeddings"))
    assert sent_to(worker).split("-")[2] == spans[3].span_id.hex()


def test_a_batchs_line_is_a_trace_of_its_own(api, collector):
    batch = batches.submit(api.sdk(), batches.chats(2, "hush"))
    checking.check_all()
    wait_until(lambda: len(collector.roots) == 2, "both lines")
    assert len({root.trace_id for root in collector.roots}) == 2
    for root in collector.roots:
        assert {"draftline.batch.id": batch.id, "draftline.service_tier": "batch"}.items() <= attributes(root).items()
        assert (root.kind, "http.route" in attributes(root)) == (Span.SPAN_KIND_INTERNAL, False)
    assert not any(b"hush" in export.body for export in collector.exports)


@pytest.mark.parametrize("variables", [{"TRACES_SAMPLER": "parentbased_always_off"}])
def test_a_parent_based_sampler_obeys_the_caller_and_says_so(caplog, api, worker, collector):
    for headers in ({}, {"traceparent": traceparent("00")}):
        api.post(CHAT, **headers)
        assert sent_to(worker).endswith("-00")
    root, *_ = collector.trace_of(api.post(CHAT, traceparent=traceparent("03")))
    assert (collector.roots, attributes(root)["draftline.sampled_by_caller"]) == ([root], True)
    assert any("any customer's traceparent decides" in record.message for record in caplog.get_records("setup"))


@pytest.mark.parametrize("variables", [{"PROPAGATORS": "none"}])
def test_with_no_propagator_no_header_is_read_or_sent(api, worker, collector):
    root, *_ = collector.trace_of(api.post(CHAT, traceparent=traceparent()))
    assert (root.parent_span_id, sent_to(worker)) == (b"", None)


@pytest.mark.parametrize("variables", [{"SDK_DISABLED": "true"}])
def test_while_tracing_is_off_a_worker_gets_no_traceparent(api, worker):
    assert (api.post(CHAT, traceparent=traceparent()).status_code, sent_to(worker)) == (200, None)
