"""What we send, judged by OpenAI's description of its API."""

import json
from dataclasses import replace

import pytest

from tests.support.calls import Api
from tests.support.formats import CHAT, COMPLETIONS, RESPONSES, TWO_CALLS, WEATHER, in_each
from tests.support.openai_description import Description, usual_path
from tests.support.other_kinds import other_kinds_on_offer

SHAPES = {  # whole, and streamed
    "chat": ("CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"),
    "completions": ("CreateCompletionResponse", "CreateCompletionResponse"),
    "responses": ("Response", "ResponseStreamEvent"),
}
CALLING = {"calls": [*TWO_CALLS, ("weather", "")], "reasoning_tokens": 3, "interleaves_calls": True}
NAMESPACE = {"type": "namespace", "name": "sky", "description": "Above us", "tools": [RESPONSES.tool]}
SCHEMA = {"type": "json_schema", "schema": WEATHER}
COMMON = [({}, {}), ({"max_tokens": 3}, {}), ({}, {"tokens": 0}), ({}, {"cached_tokens": 4})]
ANSWERS = {  # a request's fields, and the worker's script
    "chat": [
        ({"n": 2, "logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}}, {}),
        ({"tools": [CHAT.tool]}, CALLING),
        ({"tools": [CHAT.tool], "max_tokens": 2}, {"calls": TWO_CALLS, "tokens": 0}),
    ],
    "completions": [
        ({"n": 2, "logprobs": 1, "stream_options": {"include_usage": True}}, {}),
        ({"prompt": [[1, 2], [3]], "echo": True}, {}),
    ],
    "responses": [
        ({"top_logprobs": 2, "temperature": 0.5, "instructions": "Be brief", "metadata": {"a": "b"}}, {}),
        (
            {"tools": [RESPONSES.tool], "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}},
            CALLING,
        ),
        ({"tools": [RESPONSES.tool], "max_tokens": 2}, {"calls": TWO_CALLS, "tokens": 0}),
        ({"max_tokens": 2}, {"reasoning_tokens": 9}),
        ({"tools": [NAMESPACE, {"type": "web_search"}]}, {"calls": TWO_CALLS}),
        ({"tools": [{"type": "custom", "name": "patch"}]}, {"calls": [("patch", '{"input": "+a"}')]}),
        ({"tools": [RESPONSES.tool], "tool_choice": {"type": "function", "name": "weather"}}, {}),
        ({"tools": [RESPONSES.tool], "tool_choice": {"type": "allowed_tools", "tools": [RESPONSES.tool]}}, {}),
        ({"text": {"format": {**SCHEMA, "name": "place", "strict": True}}}, {}),
        ({"text": {"format": SCHEMA}}, {}),
    ],
}


@pytest.fixture(scope="module")
def description(pytestconfig):
    path = pytestconfig.getoption("--openai-description") or usual_path(pytestconfig.rootpath)
    if not path.is_file():
        pytest.skip(f"OpenAI's description is not at {path}. Name it with --openai-description=PATH.")
    return Description(path)


def sent(reply):
    return [json.loads(json.dumps(event, default=float)) for event in reply.events if event != "[DONE]"]


def faults(description, wire, stream, reply):
    found = []
    for event in sent(reply):
        if wire is COMPLETIONS and stream:
            # The description has one shape for both, which forgets that OpenAI's chunks have no reason until the last.
            event["choices"] = [{**each, "finish_reason": each["finish_reason"] or "stop"} for each in event["choices"]]
        found += description.faults(event, SHAPES[wire.name][stream])
    return found


@in_each(CHAT, COMPLETIONS, RESPONSES)
def test_every_response_and_every_chunk_fits(description, api, worker, wire, stream):
    plain = worker.script
    for fields, script in [*COMMON, *ANSWERS[wire.name]]:
        worker.script = replace(plain, **script)
        reply = wire.ask(api, stream=stream, **fields)
        assert (reply.status, faults(description, wire, stream, reply)) == (200, []), fields


def test_errors_and_the_list_of_models_fit(description, api, worker):
    for refused in (CHAT.ask(api, n=0), CHAT.ask(api, model="none"), CHAT.ask(Api(api.url, "wrong"))):
        assert description.faults(sent(refused)[0], "ErrorResponse") == []
    assert (
        description.faults(api.sdk().models.with_raw_response.list().http_response.json(), "ListModelsResponse") == []
    )
    worker.script.pause_after, worker.script.then = 2, b""
    assert description.faults(sent(CHAT.ask(api, stream=True))[-1], "ErrorResponse") == []
    failed = RESPONSES.ask(api, stream=True)
    assert (failed.end, faults(description, RESPONSES, True, failed)) == ("failed", [])


def test_embeddings_fit(description, api):
    with other_kinds_on_offer():
        answer = api.post(json.dumps({"model": "all-minilm-l6-v2", "input": ["a", "b"]}), "/v1/embeddings")
    assert description.faults(answer.json(), "CreateEmbeddingResponse") == []


def test_a_stored_response_and_its_input_fit(description, api, worker):
    worker.script = replace(worker.script, **CALLING)
    responses, said = api.sdk().responses, [{"role": role, "content": "Hello"} for role in ("developer", "assistant")]
    first = responses.create(model="tiny", input=[*said, {"role": "user", "content": "Rain?"}], tools=[RESPONSES.tool])
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "None"}
    last = responses.create(model="tiny", input=[result], previous_response_id=first.id)
    assert description.faults(responses.with_raw_response.retrieve(last.id).http_response.json(), "Response") == []
    listed = responses.input_items.with_raw_response.list(last.id).http_response.json()
    assert (len(listed["data"]), description.faults(listed, "ResponseItemList")) == (9, [])


def test_a_broken_response_does_not_fit(description, api):
    [completion], [response] = sent(CHAT.ask(api)), sent(RESPONSES.ask(api))
    completion["choices"][0]["finish_reason"] = "tired"
    del response["output"][0]["content"][0]["annotations"]
    assert description.faults(completion, "CreateChatCompletionResponse")
    assert description.faults(response, "Response")
    for event in sent(RESPONSES.ask(api, stream=True)):
        del event["sequence_number"]
        assert description.faults(event, "ResponseStreamEvent")
