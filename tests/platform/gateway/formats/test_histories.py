"""What an agent has in its history comes again with every turn, so none of it may be refused."""

import json

import pytest

from tests.support.calls import HELLO
from tests.support.formats import CHAT, CONVERSATIONS, MESSAGES, RESPONSES, in_each, turns

PDF = {
    "chat": {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}},
    "responses": {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="},
    "messages": {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}},
}
IMAGE = {"chat": {"type": "image_url"}, "responses": {"type": "input_image"}, "messages": {"type": "image"}}
NEW = {name: {"type": "hologram"} for name in PDF}
GREEN = "the build is green"


def line(kind):
    return f"[Something of the type {kind} was left out here: this model cannot read it.]"


def result(wire, content):
    return {
        "chat": {"role": "tool", "tool_call_id": "c", "content": content},
        "responses": {"type": "function_call_output", "call_id": "c", "output": content},
        "messages": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": content}]},
    }[wire.name]


def said(api, worker, wire, *history, **fields):
    reply = wire.ask(api, **{wire.prompt_field: list(history)}, **fields)
    assert (reply.status, reply.error) == (200, None)
    return [turn[:2] for turn in turns(worker)]


@in_each(*CONVERSATIONS)
def test_an_attachment_in_a_result_becomes_a_line_and_the_rest_reaches_the_model(api, worker, wire):
    for part in (each[wire.name] for each in (PDF, IMAGE, NEW)):
        history = *HELLO, result(wire, [part, {"type": "text", "text": GREEN}])
        assert said(api, worker, wire, *history)[-1] == ("tool", f"{line(part['type'])}\n{GREEN}")


@in_each(*CONVERSATIONS)
def test_a_result_of_any_shape_reaches_the_model(api, worker, wire):
    for content, expected in [({"temp": 3}, '{"temp":3}'), (["a", {"b": 1.5}], 'a\n{"b":1.5}'), (7, "7")]:
        assert said(api, worker, wire, *HELLO, result(wire, content))[-1] == ("tool", expected)


def test_a_number_in_an_earlier_call_keeps_its_digits(api, worker):
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "pay", "input": {"sum": 0.5}}]}
    body = json.dumps(MESSAGES.body(messages=[*HELLO, use, result(MESSAGES, "Paid")]))
    assert api.post(body.replace("0.5", "12345678901234567.89"), MESSAGES.path).ok
    assert turns(worker)[1][3] == [("pay", '{"sum":12345678901234567.89}')]


@in_each(*CONVERSATIONS)
def test_a_users_attachment_is_refused_only_while_its_sender_can_take_it_back(api, worker, wire):
    for part in (each[wire.name] for each in (PDF, IMAGE, NEW)):
        pasted, expected = {"role": "user", "content": [part]}, ("user", line(part["type"]))
        assert wire.ask(api, **{wire.prompt_field: [pasted]}).error["param"] == f"{wire.prompt_field}[0].content[0]"
        assert said(api, worker, wire, pasted, *HELLO)[0] == expected
        assert said(api, worker, wire, pasted, tools=[wire.tool]) == [expected]


@pytest.mark.parametrize(
    ("wire", "item", "expected"),
    [
        (
            RESPONSES,
            {"type": "function_call_output", "name": "send_message", "output": GREEN},
            ("user", f"[From the tool send_message]\n{GREEN}"),
        ),
        (
            RESPONSES,
            {"type": "agent_message", "author": "reviewer", "content": [{"type": "input_text", "text": GREEN}]},
            ("user", f"[agent_message from reviewer]\n{GREEN}"),
        ),
        (RESPONSES, {"type": "compaction", "encrypted_content": "gAAAA"}, ("user", line("compaction"))),
        (RESPONSES, {"type": "web_search_call", "id": "ws", "action": {}}, ("assistant", line("web_search_call"))),
        (
            RESPONSES,
            {"type": "shell_call_output", "output": [{"stdout": ""}]},
            ("user", '[shell_call_output]\n{"stdout":""}'),
        ),
        (
            MESSAGES,
            {
                "role": "assistant",
                "content": [{"type": "mcp_tool_result", "content": [{"type": "text", "text": "ok"}]}],
            },
            ("assistant", "ok"),
        ),
        (CHAT, {"role": "tool", "content": GREEN}, ("user", f"[From a tool]\n{GREEN}")),
        (RESPONSES, {"role": "tool", "content": GREEN}, ("user", f"[From a tool]\n{GREEN}")),
        (CHAT, {"role": "assistant", "tool_calls": [{"type": "web_search"}]}, ("assistant", line("web_search"))),
        (CHAT, {"role": "assistant", "tool_calls": [{"function": {"name": None}}]}, ("assistant", line("function"))),
        (CHAT, {"role": "assistant", "content": ["ok", {"type": "text", "text": None}]}, ("assistant", "ok\n")),
        *((wire, {"role": "user", "content": None}, ("user", "")) for wire in CONVERSATIONS),
        (CHAT, {"role": "function", "name": "ci", "content": GREEN}, ("user", f"[From the tool ci]\n{GREEN}")),
        (MESSAGES, {"role": "assistant", "content": [{"type": "compaction", "content": GREEN}]}, ("assistant", GREEN)),
        (
            MESSAGES,
            {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s", "name": "web", "input": {}}]},
            ("assistant", line("server_tool_use")),
        ),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_an_item_of_another_kind_gives_its_text_or_a_line(api, worker, wire, item, expected):
    assert said(api, worker, wire, *HELLO, item, *HELLO)[1] == expected
    if GREEN in expected[1]:
        assert said(api, worker, wire, *HELLO, item)[1] == expected


def test_nothing_comes_between_a_call_and_its_result(api, worker):
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": {"city": "Rome"}}
    history = *HELLO, call, {"type": "current_time_reminder"}, result(RESPONSES, "Rain")
    assert [role for role, _ in said(api, worker, RESPONSES, *history)] == ["user", "assistant", "tool", "user"]
    assert turns(worker)[1][3] == [("weather", '{"city":"Rome"}')]


@in_each(*CONVERSATIONS)
def test_an_emoji_that_an_agent_cut_in_half_becomes_a_replacement_character(api, worker, wire):
    body = wire.body(**{wire.prompt_field: [*HELLO, result(wire, "\U0001f600 \\ud83d \ud83d")]}, tools=[wire.tool])
    assert api.post(json.dumps(body), wire.path).ok
    assert turns(worker)[-1][1] == "\U0001f600 \\ud83d \ufffd"


@in_each(*CONVERSATIONS)
def test_half_an_emoji_in_an_earlier_turn_is_replaced_even_without_tools(api, worker, wire):
    body = wire.body(**{wire.prompt_field: [{"role": "user", "content": "a\ud83d"}, *HELLO]})
    assert api.post(json.dumps(body), wire.path).ok
    assert turns(worker)[0][1] == "a\ufffd"


def test_tools_that_were_added_on_the_way_make_it_an_agents_request(api, worker):
    added = {"type": "additional_tools", "tools": [RESPONSES.tool]}
    pasted = {"role": "user", "content": [IMAGE["responses"]]}
    assert said(api, worker, RESPONSES, added, pasted) == [("user", line("input_image"))]
