"""The worker over real HTTP. Its engine can be paused between steps, so that no test races it."""

import time

import pytest
import requests

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.sampling import Sampler
from tests.inference.serving import ASK, CHAT, KEY, METERED, serving

PROMPT_TOKENS = len("user: Count to 3\nassistant:")


@pytest.fixture
def stall_after(monkeypatch):
    """After that many steps the engine still admits and drops requests, but none advances, so none can finish."""

    def stall(steps):
        step, remaining = Engine.step, iter(range(steps))

        def stalling(engine):
            if next(remaining, None) is not None:
                return step(engine)
            engine.scheduler.schedule()
            time.sleep(0.002)
            return {}

        monkeypatch.setattr(Engine, "step", stalling)

    return stall


def test_it_describes_itself(worker, trained_drafter):
    assert worker.get("/health").json() == {"status": "ok", "device": "cpu", "drafter": str(trained_drafter)}
    [model] = worker.get("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"]) == ("tiny", 512)
    assert (model["quantization"], model["drafter"], model["thinking_switch"]) == ("float32", "drafter", None)
    assert model["default_parameters"] == {"temperature": 1.0, "top_p": 1.0}
    assert "n" in model["supported_parameters"]
    assert not {"tools", "response_format"} & set(model["supported_parameters"])  # it has no end-of-text token


def test_it_counts_tokens_as_it_will_when_answering(worker):
    counted = worker.post(ASK, "/tokenize").json()
    assert (counted["count"], len(counted["tokens"]), counted["max_model_len"]) == (PROMPT_TOKENS, PROMPT_TOKENS, 512)
    assert worker.post({"prompt": "x" * 512}, "/tokenize").json()["count"] == 512


def test_a_metered_stream_counts_every_step_and_ends_with_the_totals(worker):
    role, *steps, totals = worker.events(ASK | METERED)
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    counts = [step["usage"]["completion_tokens"] for step in steps]
    assert counts == sorted(set(counts)) and (counts[0], counts[-1]) == (1, 16)
    assert [step["choices"][0]["finish_reason"] for step in steps] == [None] * (len(steps) - 1) + ["length"]
    assert totals["choices"] == []
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 16, "total_tokens": PROMPT_TOKENS + 16}
    assert totals["usage"] == usage | {"prompt_tokens_details": {"cached_tokens": 0}}
    figures = totals["metrics"]["speculative_decoding"]
    assert [step["metrics"]["speculative_decoding"]["num_spec_steps"] for step in steps] == list(range(len(steps)))
    assert figures["num_spec_steps"] == len(steps) - 1
    assert figures["num_draft_tokens"] >= figures["num_accepted_draft_tokens"] == 16 - len(steps) > 0
    assert figures["mean_acceptance_length"] == pytest.approx(15 / figures["num_spec_steps"])


def test_with_speculation_off_the_text_is_the_same_and_nothing_is_drafted(worker):
    *chunks, totals = worker.events(ASK | METERED | {"speculation": {"mode": "off"}})
    assert totals["metrics"]["speculative_decoding"]["num_draft_tokens"] == 0
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == worker.text(ASK)


def test_on_request_each_step_marks_the_text_of_its_accepted_drafts(worker):
    _, *steps, _ = worker.events(ASK | METERED | {"speculation": {"mode": "exact", "marks": True}})
    deltas = [step["choices"][0]["delta"] for step in steps]
    counts = [0, *(step["usage"]["completion_tokens"] for step in steps)]
    marked = [delta.get("accepted_text", "") for delta in deltas]
    # This model has at most a character for each token, and the last of each pass is the target's own.
    assert all(delta["content"].startswith(text) for delta, text in zip(deltas, marked, strict=True))
    assert any(marked) and all(len(text) < counts[n + 1] - counts[n] for n, text in enumerate(marked))
    assert "accepted_text" not in str(worker.events(ASK | METERED))


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of /v1/completions
def test_the_sdk_gets_one_text_from_both_routes_streamed_and_not(worker):
    sdk = worker.sdk
    plain = {"model": "tiny", "prompt": "user: Count to 3\nassistant:", "temperature": 0, "max_tokens": 16}
    text = sdk.chat.completions.create(**ASK).choices[0].message.content
    assert text
    assert "".join(chunk.choices[0].delta.content for chunk in sdk.chat.completions.create(**ASK, stream=True)) == text
    assert sdk.completions.create(**plain).choices[0].text == text
    assert "".join(chunk.choices[0].text for chunk in sdk.completions.create(**plain, stream=True)) == text


@pytest.mark.parametrize(
    "extra",
    [
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Count to 3"}]}]},
        {"max_tokens": 99, "max_completion_tokens": 16},
        {"temperature": 1, "top_k": 1},
        {"temperature": None, "top_p": 0},
        {"cache_salt": "a", "user": "a\0b", "novel": [1], "stop": None, "top_k": -1},
        {"n": 1, "tools": [], "logprobs": False, "presence_penalty": 0.0, "response_format": {"type": "text"}},
    ],
)
def test_other_spellings_of_a_request_get_the_same_answer(worker, extra):
    assert worker.text(ASK | extra) == worker.text(ASK)


def test_a_seed_repeats_a_sampled_answer(worker):
    first, again, other = (worker.text(ASK | {"temperature": 1, "seed": seed}) for seed in (1, 1, 2))
    assert first == again != other


def test_a_stop_string_ends_the_answer_before_it(worker):
    text = worker.text(ASK)
    stop = next(character for character in text[2:] if character.isascii())
    reply = worker.post(ASK | {"stop": stop}).json()
    assert reply["choices"][0]["message"]["content"] == text.partition(stop)[0]
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert reply["choices"][0]["stop_reason"] == stop
    assert reply["usage"]["completion_tokens"] < 16


@pytest.mark.parametrize("max_tokens", [None, 32_000])
def test_max_tokens_is_a_ceiling(worker, max_tokens):
    reply = worker.post({"prompt": "x" * 490, "max_tokens": max_tokens}, "/v1/completions").json()
    assert reply["usage"]["total_tokens"] == 512


@pytest.mark.parametrize(
    ("extra", "status", "code", "param"),
    [
        ({"model": "other"}, 404, "model_not_found", "model"),
        ({"messages": []}, 400, "invalid_request", "messages"),
        ({"messages": [{"role": "user", "content": 7}]}, 400, "invalid_request", "messages"),
        ({"temperature": -1}, 400, "invalid_request", "temperature"),
        ({"max_tokens": 0}, 400, "invalid_request", "max_tokens"),
        ({"n": 129}, 400, "invalid_request", "n"),
        ({"logprobs": True, "top_logprobs": 21}, 400, "invalid_request", "top_logprobs"),
        ({"top_logprobs": 2}, 400, "invalid_request", "top_logprobs"),
        ({"repetition_penalty": 0}, 400, "invalid_request", "repetition_penalty"),
        ({"logit_bias": {"258": 1}}, 400, "invalid_request", "logit_bias"),
        ({"logit_bias": {"-1": 1}}, 400, "invalid_request", "logit_bias"),
        ({"tools": [{"type": "function"}]}, 400, "invalid_request", "tools"),
        ({"tool_choice": "required"}, 400, "invalid_request", "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "f"}}}, 400, "invalid_request", "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, 400, "invalid_request", "response_format"),
        ({"response_format": {"type": "json_object"}}, 400, "unsupported_parameter", "response_format"),  # no end token
        ({"min_tokens": 2}, 400, "unsupported_parameter", "min_tokens"),
        ({"speculation": {"mode": "relaxed"}}, 400, "invalid_request", "speculation"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "unsupported_parameter",
            "messages",
        ),
    ],
)
def test_a_bad_request_is_refused_before_any_stream(worker, extra, status, code, param):
    response = worker.post(ASK | METERED | extra)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, code, param)


@pytest.mark.parametrize("length", [495, 50_000, pytest.param(100_000, marks=pytest.mark.process)])
def test_a_prompt_past_the_context_is_refused_in_vllms_words(worker, length):
    response = worker.post(ASK | METERED | {"messages": [{"role": "user", "content": "x" * length}]})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert response.json()["error"]["message"].startswith("This model's maximum context length is 512 tokens. However,")


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b'{"prompt": "\\ud800"}', b'{"prompt": ""}', b'{"prompt": [999]}', b"{}"]
)
def test_a_malformed_body_is_a_400(worker, body):
    response = requests.post(worker.url + "/v1/completions", body, headers=KEY, timeout=30)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_the_key_guards_everything_but_health_and_metrics(worker, headers):
    def status(method, path):
        return requests.request(method, worker.url + path, json=ASK, headers=headers, timeout=30).status_code

    assert {status("POST", path) for path in (CHAT, "/v1/completions", "/tokenize")} == {401}
    assert [status("GET", path) for path in ("/v1/models", "/health", "/metrics")] == [401, 200, 200]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("steps", [0, 2], ids=["in prefill", "while decoding"])
def test_a_request_is_dropped_when_its_client_goes(worker, stall_after, stream, steps):
    stall_after(steps)
    with worker.start(ASK | {"stream": stream, "max_tokens": None}) as connection:
        if stream and steps:
            assert connection.getresponse().readline().startswith(b"data: ")
        worker.wait_for_load(running=1, waiting=0)
    worker.wait_for_load(running=0, waiting=0)


def test_a_queued_request_is_dropped_when_its_client_goes(worker, stall_after):
    stall_after(0)
    with worker.start(ASK), worker.start(ASK):
        worker.wait_for_load(running=2, waiting=0)
        with worker.start(ASK):
            worker.wait_for_load(running=2, waiting=1)
        worker.wait_for_load(running=2, waiting=0)
    worker.wait_for_load(running=0, waiting=0)


def test_a_request_with_many_choices_leaves_room_in_the_queue_and_is_dropped_whole(worker, stall_after):
    stall_after(0)
    with worker.start(ASK | {"n": 128}):
        worker.wait_for_load(running=2, waiting=0)
    worker.wait_for_load(running=0, waiting=0)


def test_a_request_that_the_engine_cannot_take_fails_alone(worker, monkeypatch):
    monkeypatch.setattr(LogitsProcessors, "__init__", lambda *_: 1 / 0)
    assert worker.post(ASK | {"presence_penalty": 1}).status_code == 500
    assert worker.post(ASK).status_code == 200


def test_a_failure_in_mid_answer_is_an_error_and_the_worker_goes_on(worker, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Sampler, "draft", lambda *_: 1 / 0)
        *chunks, failure = worker.events(ASK | METERED)
        assert worker.post(ASK).status_code == 500
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [0, 1]
    assert failure["error"]["code"] == "worker_failed"
    assert worker.post(ASK).status_code == 200


def test_stopping_ends_open_streams_with_an_error(tiny_model, stall_after):
    stall_after(0)
    with serving(tiny_model) as worker, worker.start(ASK | METERED) as connection:
        worker.wait_for_load(running=1, waiting=0)
        worker.stop()
        assert b'"code":"worker_failed"' in connection.getresponse().read()
