"""No field that changes the answer is dropped."""

import base64
import json
from decimal import Decimal

import msgspec
import pytest

from draftline.fleet.models import Pool
from draftline.protocol.formats import fields
from tests.support.calls import HELLO
from tests.support.formats import (
    BODIES,
    CHAT,
    COMPLETIONS,
    CONVERSATIONS,
    MESSAGES,
    RESPONSES,
    in_each,
    last_sent,
    turns,
)
from tests.support.scripted_answers import THOUGHT

HINTS = {"stream_options", "user", "safety_identifier", "metadata", "include", "store"}
POSTCODE = {"type": "object", "properties": {"postcode": {"type": "string"}}}


def names_of(body):
    return {field.name for field in msgspec.structs.fields(body)}


@in_each()
def test_a_field_of_any_format_or_engine_is_honoured_or_refused_by_name(api, worker, wire):
    assert set().union(*map(names_of, BODIES.values())) - names_of(BODIES[wire.name]) <= HINTS
    refused = fields.refused_by(BODIES[wire.name])
    assert {"grammar", "typical_p", "chat_template", "length_penalty"} <= set(refused)
    for name in refused:
        error = wire.reply(api.post(json.dumps(wire.body() | {name: 0.5}), wire.path)).error
        assert (error["code"], error["param"]) == ("unsupported_parameter", name)
    assert worker.requests == []


@pytest.mark.parametrize(
    ("wire", "name", "instead"),
    [
        (RESPONSES, "max_tokens", "max_output_tokens"),
        (RESPONSES, "response_format", "text"),
        (MESSAGES, "stop", "stop_sequences"),
        (MESSAGES, "response_format", "output_config"),
        (CHAT, "max_output_tokens", "max_tokens"),
        (CHAT, "functions", "tools"),
        (CHAT, "topP", "top_p"),
        (COMPLETIONS, "max_completion_tokens", "max_tokens"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_another_formats_field_is_refused_with_this_formats_name_for_it(api, wire, name, instead):
    error = wire.reply(api.post(json.dumps(wire.body() | {name: 5}), wire.path)).error
    assert (error["param"], error["message"]) == (name, f"`{name}` is not supported. This route takes `{instead}`.")


def test_a_template_variable_that_is_not_passed_on_is_refused(api):
    error = CHAT.ask(api, chat_template_kwargs={"preserve_thinking": True}).error
    assert (error["param"], "preserve_thinking" in error["message"]) == ("chat_template_kwargs", True)


@pytest.mark.parametrize("kind", ["json_object", "json_schema"])
def test_a_schema_is_enforced_wherever_it_stands(api, worker, kind):
    for wire, asked in [
        (CHAT, {"response_format": {"type": kind, "schema": POSTCODE}}),
        (CHAT, {"response_format": {"type": kind, "json_schema": {"schema": POSTCODE}}}),
        (RESPONSES, {"text": {"format": {"type": kind, "schema": POSTCODE}}}),
    ]:
        assert wire.ask(api, **asked).status == 200
        sent = last_sent(worker)["response_format"]
        assert (sent["type"], sent["json_schema"]["schema"]) == ("json_schema", POSTCODE)


def test_logprobs_are_taken_as_a_switch_or_a_number_on_either_route(api):
    scores = CHAT.ask(api, logprobs=1).events[0]["choices"][0]["logprobs"]["content"]
    assert [len(each["top_logprobs"]) for each in scores] == [1] * 12
    assert len(COMPLETIONS.ask(api, logprobs=True).events[0]["choices"][0]["logprobs"]["tokens"]) == 12


def test_the_lower_of_two_limits_holds_and_a_prefix_is_continued(api, worker):
    CHAT.ask(api, max_tokens=3, max_completion_tokens=9, messages=[{"role": "assistant", "prefix": True}])
    assert (last_sent(worker)["max_tokens"], last_sent(worker)["continue_final_message"]) == (3, True)


@in_each(*CONVERSATIONS)
@pytest.mark.parametrize("asked", [{"reasoning": {"enabled": True, "exclude": True}}, {"include_reasoning": False}])
def test_reasoning_that_is_excluded_is_charged_but_not_shown(api, worker, wire, stream, asked):
    worker.script.reasoning_tokens = 6
    reply = wire.ask(api, stream=stream, **asked)
    assert (reply.text, THOUGHT in str(reply.events)) == ("word " * 12, False)
    assert reply.usage["cost"] == Decimal("0.000046")


def test_omitted_thinking_is_not_shown_and_still_reaches_the_next_turn(api, worker):
    Pool.objects.update(thinking_switch="enable_thinking")
    worker.script.reasoning_tokens = 6
    asked = {"model": "tiny", "max_tokens": 99, "thinking": {"type": "adaptive", "display": "omitted"}}
    with api.anthropic().messages.stream(messages=HELLO, **asked) as events:
        answers = [events.get_final_message(), api.anthropic().messages.create(messages=HELLO, **asked)]
    for answer in answers:
        assert [(block.type, getattr(block, "thinking", "")) for block in answer.content] == [
            ("thinking", ""),
            ("text", ""),
        ]
        assert base64.b64encode(THOUGHT.encode() * 6).decode() in answer.content[0].signature
        api.anthropic().messages.create(
            messages=[*HELLO, {"role": "assistant", "content": answer.content}, *HELLO], **asked
        )
        assert turns(worker)[1][2] == THOUGHT * 6


@in_each(*CONVERSATIONS)
def test_no_number_is_rounded_on_its_way_in_or_out(api, worker, wire):
    written = '{"id": 9007199254740993123456, "share": 0.12345678901234567890123}'
    worker.script.calls = [("weather", written)]
    tool = json.loads(json.dumps(wire.tool).replace('"string"', '"integer", "const": 9007199254740993123456'))
    text = wire.send(api, tools=[tool]).text
    assert written in text.replace('\\"', '"')
    assert (
        last_sent(worker)["tools"][0]["function"]["parameters"]["properties"]["city"]["const"] == 9007199254740993123456
    )


@pytest.mark.parametrize(
    ("wire", "tool"),
    [
        (MESSAGES, {"type": "bash_20250124", "name": "bash"}),
        (MESSAGES, CHAT.tool),
        (RESPONSES, {"type": "apply_patch"}),
        (CHAT, CHAT.tool | {"type": "Function"}),
    ],
    ids=lambda each: getattr(each, "name", None) or each["type"],
)
def test_a_tool_that_the_client_would_run_is_not_dropped(api, wire, tool):
    error = wire.ask(api, tools=[wire.tool, tool]).error
    assert (error["code"], error["param"]) == ("unsupported_parameter", "tools[1]")


def test_a_tools_schema_and_strictness_are_read_where_another_format_has_them(api, worker):
    for wire, tool in [
        (CHAT, {"function": {"name": "find", "input_schema": POSTCODE}, "strict": True}),
        (RESPONSES, {"name": "find", "input_schema": POSTCODE, "strict": True}),
        (MESSAGES, {"name": "find", "parameters": POSTCODE, "strict": True}),
    ]:
        assert wire.ask(api, tools=[tool]).status == 200
        assert last_sent(worker)["tools"][0]["function"] == {"name": "find", "parameters": POSTCODE, "strict": True}


def test_a_tool_with_two_schemas_gets_the_one_in_its_routes_own_field(api, worker):
    both = {"name": "find", "parameters": POSTCODE, "input_schema": {"type": "object"}}
    for wire, tool, own in [
        (CHAT, {"function": both}, "parameters"),
        (RESPONSES, both, "parameters"),
        (MESSAGES, both, "input_schema"),
    ]:
        assert wire.ask(api, tools=[tool]).status == 200
        assert last_sent(worker)["tools"][0]["function"]["parameters"] == both[own]


def test_a_schema_in_a_place_that_is_not_read_is_refused(api):
    bare = {"type": "json_object", "json_schema": POSTCODE}
    assert CHAT.ask(api, response_format=bare).error["param"] == "response_format.json_schema.schema"
    assert RESPONSES.ask(api, text={"format": bare}).error["param"] == "text.format.json_schema"
