"""Messages, through Anthropic's own SDK."""

import json
from dataclasses import replace

import anthropic
import pydantic
import pytest

from tests.support.calls import HELLO
from tests.support.formats import MESSAGES, TWO_CALLS, last_sent, turns

THINKING = {"type": "enabled", "budget_tokens": 1024}


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture
def create(api, stream):
    sdk = api.anthropic()

    def ask(messages=HELLO, max_tokens=2000, **fields):
        if not stream:
            return sdk.messages.parse(model="tiny", messages=messages, max_tokens=max_tokens, **fields)
        with sdk.messages.stream(model="tiny", messages=messages, max_tokens=max_tokens, **fields) as events:
            return events.get_final_message()

    return ask


def test_thinking_and_text_come_as_blocks_and_cached_tokens_are_counted_apart(create, worker):
    worker.script.reasoning_tokens, worker.script.cached_tokens = 6, 4
    message = create(thinking=THINKING)
    thinking, text = message.content
    assert (thinking.thinking, bool(thinking.signature), text.text) == ("hmm " * 6, True, "word " * 12)
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (6, 4, 18)


def test_each_way_to_end_has_its_stop_reason(create, worker):
    plain = worker.script
    for fields, script, expected in [
        ({}, {}, ("end_turn", None)),
        ({}, {"tokens": 0}, ("end_turn", None)),
        ({"max_tokens": 3}, {}, ("max_tokens", None)),
        ({"stop_sequences": ["END"]}, {"stop_reason": "END"}, ("stop_sequence", "END")),
        ({"tools": [MESSAGES.tool]}, {"calls": [("weather", "")]}, ("tool_use", None)),
        ({"tools": [MESSAGES.tool], "max_tokens": 14}, {"calls": TWO_CALLS}, ("max_tokens", None)),
    ]:
        worker.script = replace(plain, **script)
        message = create(**fields)
        assert (message.stop_reason, message.stop_sequence) == expected


def test_parallel_calls_are_rebuilt_and_go_back_with_their_thinking_and_results(create, worker):
    worker.script.calls, worker.script.reasoning_tokens, worker.script.tokens = TWO_CALLS, 1, 1
    for worker.script.interleaves_calls in (False, True):
        content = create(tools=[MESSAGES.tool], thinking=THINKING).content
        _, _, first, second = content
        assert (first.input, second.input) == ({"city": "Oslo"}, {"city": "Lima"})
        results = [
            {"type": "tool_result", "tool_use_id": first.id, "content": [{"type": "text", "text": "Rain"}]},
            {"type": "tool_result", "tool_use_id": second.id, "content": "No such city", "is_error": True},
            {"type": "text", "text": "Go on"},
        ]
        create([*HELLO, {"role": "assistant", "content": content}, {"role": "user", "content": results}])
        assert turns(worker)[1:] == [
            ("assistant", "word ", "hmm ", [(name, text.replace(" ", "")) for name, text in TWO_CALLS], None),
            ("tool", "Rain", None, [], first.id),
            ("tool", "Error: No such city", None, [], second.id),
            ("user", "Go on", None, [], None),
        ]


def test_a_call_that_the_model_wrote_badly_does_not_break_the_sdk(create, worker):
    worker.script.tokens, worker.script.calls = 0, [("weather", "city = Oslo"), TWO_CALLS[1]]
    inputs = [block.input for block in create(tools=[MESSAGES.tool]).content]
    assert inputs == [{"INVALID_JSON": "city = Oslo"}, {"city": "Lima"}]


def test_a_schema_reaches_the_worker_and_its_answer_is_parsed(create, worker):
    worker.script.text = '{"city": "Oslo"}'
    assert create(output_format=Place).parsed_output == Place(city="Oslo")
    assert last_sent(worker)["response_format"]["json_schema"]["schema"]["required"] == ["city"]


def test_each_block_stops_before_the_next_starts(api, worker):
    script = worker.script
    script.reasoning_tokens, script.tokens, script.calls, script.interleaves_calls = 3, 3, TWO_CALLS, True
    events = list(api.anthropic().messages.create(**MESSAGES.body(tools=[MESSAGES.tool]), stream=True))
    steps = dict.fromkeys((getattr(event, "index", None), event.type) for event in events)
    blocks = [(index, f"content_block_{step}") for index in range(4) for step in ("start", "delta", "stop")]
    assert list(steps) == [(None, "message_start"), *blocks, (None, "message_delta"), (None, "message_stop")]
    assert events[-2].usage.input_tokens == 11


def test_what_claude_code_sends_is_put_in_the_workers_terms(api, worker):
    header = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1;"}
    api.anthropic().beta.messages.create(
        **MESSAGES.body(messages=[*HELLO, {"role": "system", "content": "It is Friday"}]),
        system=[header, {"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}],
        thinking={"type": "adaptive"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": json.dumps({"device_id": "f" * 900})},
    )
    said = [("system", "Be brief"), ("user", HELLO[0]["content"]), ("user", "It is Friday")]
    assert [turn[:2] for turn in turns(worker)] == said


def test_an_assistants_last_turns_are_one_message_that_the_model_continues(api, worker):
    MESSAGES.ask(api, messages=[*HELLO, *({"role": "assistant", "content": text} for text in ("Well", "then"))])
    assert (turns(worker)[-1][:2], last_sent(worker)["continue_final_message"]) == (("assistant", "Well\nthen"), True)


def test_counting_tokens_is_free_and_agrees_with_usage(api, worker):
    sdk, fields = api.anthropic(), {"model": "tiny", "messages": HELLO, "system": "Be brief", "tools": [MESSAGES.tool]}
    counted = sdk.messages.count_tokens(**fields).input_tokens
    assert (api.balance(), worker.requests) == (1, [])
    assert counted == sdk.messages.create(**fields, max_tokens=9).usage.input_tokens == 13
    assert sdk.messages.count_tokens(model="tiny", **MESSAGES.prompt("a " * 20_000)).input_tokens > 8192
    worker.script.tokenizes = False
    assert sdk.messages.count_tokens(**fields).estimated
    with pytest.raises(anthropic.NotFoundError):
        sdk.messages.count_tokens(model="none", messages=HELLO)


def test_the_sdk_lists_the_models(api):
    assert [(model.id, model.max_input_tokens) for model in api.anthropic().models.list()] == [("tiny", 8192)]
