import json

import pytest
import requests

from draftline.fleet.models import Worker
from draftline.tuning import consent, traffic
from draftline.tuning.models import Exchange
from tests.support.calls import Api, answer, events
from tests.support.traffic import keep, places_with

pytestmark = pytest.mark.postgres

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def saying(text):
    return [{"role": "user", "content": text}]


def exported(gateway, person, **query):
    cookies = {name: morsel.value for name, morsel in person.browser.cookies.items()}
    response = requests.get(f"{gateway.url}/api/v1/traffic/requests", query, cookies=cookies)
    return [json.loads(line) for line in response.text.splitlines()]


def test_nothing_is_kept_for_an_organisation_that_has_not_opted_in(api, gateway, worker, stranger, stream):
    consent.choose(stranger.organisation, stranger.user, days=7)
    stranger.give("1")
    worker.script.word = "private-answer "
    Worker.objects.update(honours=["prediction"])
    assert answer(api.chat(messages=saying("private-prompt"), stream=stream)).text.startswith("private-answer")
    assert places_with("private-prompt") == places_with("private-answer") == []
    prediction = {"type": "content", "content": "their-prediction"}
    answer(
        Api(gateway.url, stranger.secret).chat(messages=saying("their-prompt"), prediction=prediction, stream=stream)
    )
    assert "traffic_exchange" in places_with("their-prompt")
    assert worker.requests[-1][1]["prediction"] == prediction and places_with("their-prediction") == []
    consent.choose(stranger.organisation, stranger.user, days=None)
    assert places_with("their-prompt") == places_with("private-answer") == []


def test_what_is_kept_is_exported_whole_and_for_speculators(api, gateway, worker, owner, stranger, stream):
    consent.choose(owner.organisation, owner.user, days=7)
    worker.script.tokens, worker.script.calls = 2, [("weather", '{"city": "Rome"}')]
    answer(api.chat(messages=saying("Rain? \0 🌧"), tools=TOOLS, stream=stream))
    worker.script.calls = []
    api.post(json.dumps({"model": "tiny", "prompt": "Once upon"}), "/v1/completions")
    completion, chat = exported(gateway, owner)
    assert (completion["prompt"], completion["raw"], completion["answer"]["content"]) == (
        "Once upon",
        True,
        "word word ",
    )
    assert (chat["messages"], chat["tools"], chat["model"]) == (saying("Rain? \0 🌧"), TOOLS, "tiny")
    assert chat["answer"]["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"city": "Rome"}'}
    conversation = {"conversations": [*chat["messages"], chat["answer"]], "tools": json.dumps(TOOLS)}
    assert exported(gateway, owner, form="speculators") == [conversation]
    assert exported(gateway, stranger) == []


def test_an_export_larger_than_what_waits_in_memory_arrives_whole(gateway, owner):
    consent.choose(owner.organisation, owner.user, days=7)
    texts = [f"{number} {'x' * 10_000}" for number in range(250)]
    keep(owner, *texts)
    assert [row["messages"][0]["content"] for row in exported(gateway, owner)] == texts[::-1]


def test_a_request_that_is_running_when_keeping_is_switched_off_is_not_kept(api, worker, owner):
    consent.choose(owner.organisation, owner.user, days=7)
    worker.script.pause_after = 1
    next(rest := events(response := api.chat(stream=True)))
    consent.choose(owner.organisation, owner.user, days=None)
    worker.script.resume.set()
    assert answer(response, rest).finish_reason == "stop"
    assert not Exchange.objects.exists()


def test_a_failed_or_huge_request_is_not_kept_and_a_failure_to_keep_fails_nothing(api, worker, owner, monkeypatch):
    consent.choose(owner.organisation, owner.user, days=7)
    assert api.chat(messages=saying("x" * traffic.MAX_BYTES)).ok
    with monkeypatch.context() as patch:
        patch.setattr(traffic, "keep", lambda *_: 1 / 0)
        assert api.chat().ok
    worker.script.pause_after, worker.script.then = 1, b""
    assert api.chat().status_code == 502
    assert not Exchange.objects.exists()
