"""In every format, bad input is refused by name and for free, and what ordinary clients send is accepted."""

import json
from dataclasses import replace

import msgspec

from draftline.core.json_codec import MAX_CONTAINERS
from draftline.usage.models import Receipt
from tests.support.formats import BODIES, CHAT, COMPLETIONS, MESSAGES, RESPONSES, WIRES, in_each

COUNT_TOKENS = replace(MESSAGES, name="count_tokens", path="/v1/messages/count_tokens")
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:,"}},
    "responses": {"type": "input_image", "image_url": "data:,"},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}},
}


def encoded(wire, **fields):
    return json.dumps(wire.body(**fields)).encode()


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def bad_in_any_format(wire):
    """Each body, with the field that it is refused for."""
    prompt, text = wire.prompt_field, "prompt" if wire is COMPLETIONS else f"{wire.prompt_field}[0].content"
    yield from ((data, None) for data in (b"", b"[]", b"null", encoded(wire)[:-1], encoded(wire) + b"}"))
    for spoilt in (b"\xff\xfe", b"\xed\xa0\x80", rb"\ud800", rb"\udc00"):
        yield encoded(wire).replace(b"hello", spoilt), text
        yield encoded(wire, unknown="X").replace(b"X", spoilt), "unknown"
    yield encoded(wire, unknown=nested(64)), "unknown"
    yield encoded(wire, unknown=[[]] * MAX_CONTAINERS), "unknown"
    yield encoded(wire, top_p=0.25).replace(b"0.25", b"1e999"), "top_p"
    yield json.dumps(wire.prompt("a")).encode(), "model"
    for name, values in {
        "model": [None, 7],
        prompt: [None, [], 7, {}],
        "temperature": [float("nan"), float("inf"), float("-inf"), "hot", True, -0.1, 2.1],
        "top_p": [1.1],
        "seed": [2**63, 0.5],
        "stream": ["yes"],
        "reasoning_effort": ["heroic"],
    }.items():
        yield from ((encoded(wire, **{name: value}), name) for value in values)
    yield from ((encoded(wire, max_tokens=value), wire.limit_field) for value in (0, -1, 1.5, "9"))


def bad_in_a_conversation(wire):
    prompt, image = wire.prompt_field, IMAGES["messages" if wire is COUNT_TOKENS else wire.name]
    for message, param in [
        ({"role": "king", "content": "a"}, ".role"),
        ({"role": "user"}, ".content"),
        ({"role": "user", "content": 7}, ".content"),
        ({"role": "user", "content": [{"type": "text"}]}, ".content[0].text"),
        ({"role": "user", "content": [image]}, ".content[0]"),
        ("a", ""),
    ]:
        yield encoded(wire, **{prompt: [message]}), f"{prompt}[0]{param}"
    yield encoded(wire, tools=[wire.tool] * 513), "tools"
    yield encoded(wire, tools=["weather"]), "tools[0]"
    yield encoded(wire, tools=[wire.tool], tool_choice="sometimes"), "tool_choice"


ITS_OWN = {
    "chat": [
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"stop": [7]}, "stop[0]"),
    ],
    "completions": [
        ({"prompt": ""}, "prompt"),
        ({"prompt": [1, -1]}, "prompt[1]"),
        ({"prompt": ["a", 1]}, "prompt[1]"),
        ({"prompt": [[]]}, "prompt[0]"),
        ({"prompt": ["a"] * 65, "n": 2}, "prompt"),
        ({"logprobs": 21}, "logprobs"),
        ({"suffix": "a"}, "suffix"),
    ],
    "responses": [
        ({"input": [{"type": "poem"}]}, "input[0]"),
        ({"tools": [{"type": "namespace", "name": "a", "tools": [RESPONSES.tool] * 513}]}, "tools"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"background": True}, "background"),
    ],
    "messages": [
        ({"max_tokens": None}, "max_tokens"),
        ({"temperature": 1.5}, "temperature"),
        ({"system": [IMAGES["messages"]]}, "system[0]"),
        ({"tools": [MESSAGES.tool], "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
    ],
}


@in_each(*WIRES, COUNT_TOKENS)
def test_bad_input_is_refused_by_name_costs_nothing_and_reaches_no_worker(api, worker, wire):
    rows = [
        *bad_in_any_format(wire),
        *((encoded(wire, **fields), param) for fields, param in ITS_OWN.get(wire.name, ())),
    ]
    rows += [] if wire is COMPLETIONS else bad_in_a_conversation(wire)
    replies = [(wire.reply(api.post(data, wire.path)), data[-200:], param) for data, param in rows]
    wrong = [
        (data, reply.status, reply.error)
        for reply, data, param in replies
        if (reply.status, (reply.error or {}).get("param")) != (400, param)
    ]
    assert wrong == []
    for data in (encoded(wire, padding="x" * (16 << 20)), iter([b" " * (1 << 20)] * 17)):
        reply = wire.reply(api.post(data, wire.path))
        assert (reply.status, reply.error["code"]) == (413, "request_too_large")
    assert wire.ask(api, model="ti\0ny").error["code"] == "model_not_found"
    assert (api.balance(), worker.requests, Receipt.objects.count()) == (1, [], 0)


@in_each()
def test_what_ordinary_clients_send_is_accepted(api, wire):
    plain, nulls = encoded(wire), {field.name: None for field in msgspec.structs.fields(BODIES[wire.name])}
    sent = [
        api.post(json.dumps(nulls | wire.body()), wire.path),
        api.post(encoded(wire, unknown=nested(63), model="TiNy"), wire.path),
        api.post(encoded(wire, **wire.prompt('\0 \U0001f600 \\ud800 \\" ' + "[" * 99)), wire.path),
        api.post(encoded(wire, max_tokens=10**30, temperature=1), wire.path),
        api.post(b"\xef\xbb\xbf" + plain, wire.path),
        api.post(iter([plain[:9], plain[9:]]), wire.path),
        api.post(plain, f"{wire.path}/?beta=true"),
        api.post(plain, wire.path, authorization=f"bEaReR {api.secret}"),
        api.post(plain, wire.path, authorization=None, **{"x-api-key": api.secret}),
        *(
            api.post(plain, wire.path, **{"content-type": kind})
            for kind in (None, "text/plain", "application/x-www-form-urlencoded", "application/json; charset=UTF-8")
        ),
    ]
    assert [wire.reply(response).text for response in sent] == ["word " * 12] * len(sent)


def test_a_doubled_or_missing_v1_gets_a_404_that_names_the_base_url(api):
    for wire in (CHAT, COMPLETIONS, RESPONSES, MESSAGES, COUNT_TOKENS):
        base = f"{api.url} " if wire.path.startswith(MESSAGES.path) else f"{api.url}/v1."
        for path in ("/v1" + wire.path, wire.path.removeprefix("/v1")):
            reply = wire.reply(api.post(encoded(wire), path))
            assert (reply.status, f"The base URL is {base}" in reply.error["message"]) == (404, True)
