"""A failure must reach a program as an exception: a stream that merely closes looks like success."""

import anthropic
import openai
import pytest

from draftline.usage.models import Receipt
from tests.support.calls import Api
from tests.support.formats import CHAT, COMPLETIONS, MESSAGES, RESPONSES, in_each

pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")  # what the SDK says of plain completions


def through_sdk(wire, api):
    if wire is MESSAGES:
        return api.anthropic().messages.create
    sdk = api.sdk()
    return {CHAT.name: sdk.chat.completions, COMPLETIONS.name: sdk.completions, RESPONSES.name: sdk.responses}[
        wire.name
    ].create


def refusal(wire, api, **fields):
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as raised:
        through_sdk(wire, api)(**wire.body(stream=True, **fields))
    assert raised.value.request_id.startswith("req_")
    body = raised.value.response.json()
    assert body.get("type") == ("error" if wire is MESSAGES else None)
    return raised.value.status_code, body["error"]["type"], body["error"]["message"]


@in_each()
def test_a_failure_before_the_first_token_is_a_real_status_in_the_formats_own_envelope(penniless, owner, worker, wire):
    seen = [refusal(wire, Api(penniless.url, "wrong")), refusal(wire, penniless)]
    owner.give("1")
    seen.append(refusal(wire, penniless, model="no"))
    for status in (500, 503):
        worker.script.refusal = status, {"message": "boom"}
        seen.append(refusal(wire, penniless))
    assert [status for status, _, _ in seen] == [401, 402, 404, 502, 503]
    assert [kind for _, kind, _ in seen] == (
        ["authentication_error", "billing_error", "not_found_error", "api_error", "overloaded_error"]
        if wire is MESSAGES
        else ["authentication_error", "insufficient_quota", "invalid_request_error", "server_error", "server_error"]
    )
    assert penniless.balance() == 1


@in_each()
def test_only_a_prompt_that_is_too_long_gets_the_wording_that_makes_agents_compact(api, worker, wire):
    status, _, message = refusal(wire, api, **wire.prompt("a " * 9000))
    assert status == 400
    assert message.startswith("prompt is too long" if wire is MESSAGES else "This model's maximum context length is")
    worker.script.refusal = 400, {"message": "Roles must alternate.", "code": 400}
    for stream in (True, False):
        error = wire.ask(api, stream=stream).error
        assert (error["code"], error["message"]) == ("invalid_request", "Roles must alternate.")
    worker.script.refusal = None
    assert wire.ask(api).status == 200  # the worker is not blamed


@in_each()
def test_a_worker_that_dies_half_way_makes_the_sdk_raise_and_is_free(api, worker, wire):
    worker.script.pause_after, worker.script.then, worker.script.seconds_a_chunk = 2, b"", 0.03
    events = through_sdk(wire, api)(**wire.body(stream=True))
    with pytest.raises((openai.APIError, anthropic.APIError), match="not charged"):
        list(events)
    whole = wire.ask(api)
    assert (whole.status, whole.error["code"]) == (502, "worker_failed")
    assert list(Receipt.objects.values_list("outcome", "cost_nanos")) == [("failed", 0)] * 2


@in_each()
def test_keep_alive_comments_hide_neither_an_answer_nor_a_late_failure(api, worker, wire, monkeypatch):
    monkeypatch.setattr("draftline.gateway.http_sink.KEEP_ALIVE_SECONDS", 0.02)
    create = through_sdk(wire, api)
    worker.script.pause_after = -1
    events = create(**wire.body(stream=True))
    worker.script.resume.set()
    assert "word word word " in str(list(events))
    worker.script.pause_after, worker.script.then, worker.script.seconds_a_chunk = 0, b"", 0.3
    events = create(**wire.body(stream=True))
    with pytest.raises((openai.APIError, anthropic.APIError), match="not charged"):
        list(events)
