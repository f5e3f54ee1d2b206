"""Responses, through OpenAI's own SDK."""

import openai
import pydantic
import pytest

from tests.support.calls import HELLO
from tests.support.formats import RESPONSES, TWO_CALLS, last_sent, turns


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture
def respond(api, stream):
    responses = api.sdk().responses

    def ask(items=HELLO, **fields):
        if not stream:
            return responses.parse(model="tiny", input=items, **fields)
        with responses.stream(model="tiny", input=items, **fields) as events:
            return events.get_final_response()

    return ask


def test_reasoning_text_and_logprobs_come_with_their_counts(respond, worker):
    worker.script.reasoning_tokens, worker.script.cached_tokens = 6, 4
    response = respond("Say hello to me", instructions="Please", top_logprobs=2)
    reasoning, message = response.output
    assert (reasoning.content[0].text, response.output_text) == ("hmm " * 6, "word " * 12)
    assert [(each.token, len(each.top_logprobs)) for each in message.content[0].logprobs] == [("word ", 2)] * 12
    assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (10, 4)
    assert (response.usage.output_tokens, response.usage.output_tokens_details.reasoning_tokens) == (18, 6)
    assert [turn[:2] for turn in turns(worker)] == [("system", "Please"), ("user", "Say hello to me")]


def test_a_schema_reaches_the_worker_and_its_answer_is_parsed(respond, worker):
    worker.script.text = '{"city": "Oslo"}'
    assert respond(text_format=Place).output_parsed == Place(city="Oslo")
    assert last_sent(worker)["response_format"]["json_schema"]["schema"]["required"] == ["city"]


def test_parallel_calls_are_rebuilt_and_go_back_with_their_reasoning_and_results(respond, worker):
    worker.script.calls, worker.script.reasoning_tokens, worker.script.tokens = TWO_CALLS, 1, 1
    tools = [openai.pydantic_function_tool(Place, name="weather")]
    for worker.script.interleaves_calls in (False, True):
        output = respond(tools=tools).output
        assert [call.parsed_arguments for call in output[2:]] == [Place(city="Oslo"), Place(city="Lima")]
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"} for call in output[2:]]
        respond([*HELLO, *output, *results], tools=tools)
        assert turns(worker)[1:] == [
            ("assistant", "word ", "hmm ", TWO_CALLS, None),
            *(("tool", "Rain", None, [], f"chatcmpl-tool-{index}") for index in (0, 1)),
        ]


def test_reasoning_that_comes_back_only_as_encrypted_content_reaches_the_worker(respond, worker):
    worker.script.reasoning_tokens = 2
    reasoning, message = respond(include=["reasoning.encrypted_content"], store=False).output
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": reasoning.encrypted_content}
    respond([*HELLO, sealed, message, *HELLO])
    assert turns(worker)[1][:3] == ("assistant", "word " * 12, "hmm hmm ")


def test_namespaces_and_custom_tools_are_functions_to_the_worker_and_themselves_to_the_client(respond, worker):
    spaces = [{"type": "namespace", "name": name, "description": "", "tools": [RESPONSES.tool]} for name in "ab"]
    tools = [*spaces, {"type": "custom", "name": "patch"}]
    worker.script.tokens, worker.script.calls = 0, [("b__weather", "{}"), ("patch", '{"input":"+a\\n"}')]
    function, custom = respond(tools=tools).output
    assert [tool["function"]["name"] for tool in last_sent(worker)["tools"]] == ["a__weather", "b__weather", "patch"]
    assert (function.type, function.namespace, function.name) == ("function_call", "b", "weather")
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", "+a\n")
    result = {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "Done"}
    respond([*HELLO, function, custom, result], tools=tools)
    assert turns(worker)[1:] == [
        ("assistant", "", None, worker.script.calls, None),
        ("tool", "Done", None, [], custom.call_id),
    ]


def test_each_item_is_added_before_its_deltas_and_done_before_the_next(api, worker):
    script = worker.script
    script.reasoning_tokens, script.tokens, script.calls, script.interleaves_calls = 3, 3, TWO_CALLS, True
    events = list(api.sdk().responses.create(model="tiny", input=HELLO, tools=[RESPONSES.tool], stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    steps = dict.fromkeys(
        (getattr(event, "output_index", None), event.type.removeprefix("response.")) for event in events
    )
    said = [
        ["content_part.added", f"{kind}_text.delta", f"{kind}_text.done", "content_part.done"]
        for kind in ("reasoning", "output")
    ]
    called = [["function_call_arguments.delta", "function_call_arguments.done"]] * 2
    items = [
        (index, step)
        for index, own in enumerate(said + called)
        for step in ("output_item.added", *own, "output_item.done")
    ]
    assert list(steps) == [(None, "created"), (None, "in_progress"), *items, (None, "completed")]
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output


def test_a_stream_that_reaches_its_limit_ends_as_incomplete_with_usage(api):
    *_, last = api.sdk().responses.create(model="tiny", input=HELLO, max_output_tokens=6, stream=True)
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (last.response.output[0].status, last.response.usage.output_tokens) == ("incomplete", 6)


def test_a_conversation_object_is_refused_with_what_to_use_instead(api, worker):
    with pytest.raises(openai.BadRequestError, match="`previous_response_id`") as refusal:
        api.sdk().responses.create(model="tiny", input=HELLO, conversation="conv_1")
    assert (refusal.value.code, refusal.value.param) == ("unsupported_parameter", "conversation")
    assert worker.requests == []
