import json

import jsonschema
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.text.markup import Markup, Splitter
from draftline_inference.text.token_table import build_token_table
from draftline_inference.text.tokenizer import Tokenizer
from draftline_inference.worker.tool_calls import CallStream
from tests.inference import tiny
from tests.inference.serving import ASK

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}
CLOCK = {"type": "function", "function": {"name": "clock"}}
WITH_TOOLS = ASK | {"tools": [WEATHER, CLOCK], "max_tokens": 200}
ROME, TIME = ("weather", '{"city": "Rome"}'), ("clock", "{}")


def written(*calls):
    texts = (f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments": {args}}}\n</tool_call>' for name, args in calls)
    return "\n".join(texts)


def calls_of(choice):
    return [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]


@pytest.fixture
def sdk(ending_worker, ending_model, monkeypatch):
    """The SDK's chat, to a model that writes the given text wherever the grammar lets it, and then tries to end."""

    def wanting(text):
        wanted, steer = ending_model.tokenizer.encode(text), LogitsProcessors._apply

        def leaning(processors, raw):
            logits, position = steer(processors, raw), processors._counts.sum()
            logits[wanted[position : position + 1]] += 200
            logits[tiny.END] += 100
            return logits

        monkeypatch.setattr(LogitsProcessors, "_apply", leaning)
        return ending_worker.sdk.chat.completions

    return wanting


def test_two_calls_after_some_content_are_rebuilt_from_their_deltas(sdk):
    chat = sdk("Let me <look>.\n" + written(ROME, TIME))
    strict = WITH_TOOLS | {"tools": [WEATHER, {"type": "function", "function": {"name": "clock", "strict": True}}]}
    with chat.stream(**strict) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        streamed = stream.get_final_completion().choices[0]
    deltas = [delta for chunk in chunks for delta in chunk.choices[0].delta.tool_calls or ()]
    heads = [(delta.index, delta.type, delta.function.name) for delta in deltas if delta.id or delta.function.name]
    assert heads == [(0, "function", "weather"), (1, "function", "clock")] and len(deltas) > 2
    for choice in (streamed, chat.create(**strict).choices[0]):
        assert (choice.message.content, calls_of(choice)) == ("Let me <look>.", [ROME, TIME])
        assert choice.finish_reason == "tool_calls" and len({call.id for call in choice.message.tool_calls}) == 2


@pytest.mark.parametrize(
    ("text", "extra", "content", "calls", "reason"),
    [
        ("No need <tool", {}, "No need <tool", [], "stop"),
        (written(ROME, TIME), {"parallel_tool_calls": False}, None, [ROME], "tool_calls"),
        (written(ROME, TIME), {"tool_choice": "required"}, None, [ROME, TIME], "tool_calls"),
        (written(TIME, TIME), {"tool_choice": CLOCK}, None, [TIME], "stop"),
        (written(TIME), {"tool_choice": "none", "presence_penalty": 0.1}, written(TIME), [], "stop"),
        (written(ROME), {"max_tokens": 48}, None, [("weather", '{"c')], "length"),
        (written(ROME), {"stop": ["Rome", "<", "\n"]}, None, [ROME], "tool_calls"),
        ("Go\n" + written(ROME), {"stop": ["o!", "\n"]}, "Go", [ROME], "tool_calls"),
        ("Go\non" + written(ROME), {"stop": "\n"}, "Go", [], "stop"),
        ("Go " + written(ROME), {"max_tokens": 8}, "Go", [], "length"),
        (written(ROME), {"max_tokens": 1, "tool_choice": "required"}, "", [], "length"),
        (written(ROME), {"response_format": {"type": "json_object"}}, None, [ROME], "tool_calls"),
        ('{"a": "<tool_call>"}', {"response_format": {"type": "json_object"}}, '{"a": "<tool_call>"}', [], "stop"),
    ],
)
def test_the_request_decides_which_calls_an_answer_may_make(sdk, text, extra, content, calls, reason):
    [choice] = sdk(text).create(**WITH_TOOLS | extra).choices
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (content, calls, reason)


@pytest.mark.parametrize(("text", "choice"), [("<tool_call>oops", "auto"), ("No.", "required")])
def test_a_call_that_is_opened_or_required_is_valid(sdk, text, choice):
    reply = sdk(text).create(**WITH_TOOLS | {"tools": [WEATHER], "temperature": 1, "seed": 0}, n=3, tool_choice=choice)
    for [(name, arguments)] in map(calls_of, reply.choices):
        assert name == "weather"
        jsonschema.validate(json.loads(arguments), CITY)


@pytest.mark.parametrize(
    ("member", "strict", "choice", "status"),
    [
        ({"type": "array", "uniqueItems": True}, True, "auto", 400),
        ({"type": "array", "uniqueItems": True}, False, "required", 200),
        ({"type": "nonsense"}, False, "required", 200),
        ({"const": 2**53 + 1}, True, "auto", 400),
        ({"type": "nonsense"}, False, "auto", 200),
    ],
)
def test_a_schema_is_refused_only_where_it_was_promised(ending_worker, member, strict, choice, status):
    tool = {"function": {"name": "f", "parameters": {"properties": {"a": member}}, "strict": strict}}
    response = ending_worker.post(ASK | {"tools": [tool], "tool_choice": choice, "max_tokens": 1})
    assert response.status_code == status
    assert status == 200 or response.json()["error"]["param"] == "tools"


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ({"type": "string", "pattern": "^(?!\\.)[a-z.]+@[a-z.]+$"}, "a@b"),
        ({"$ref": "#/$defs/Missing"}, 1),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, 2**63 - 1),
        ({"type": "any"}, 1),
        ({"const": 2**53 + 1}, 2**53 + 1),
    ],
)
def test_a_tool_that_is_not_strict_loses_only_what_cannot_be_enforced(sdk, member, value):
    schema = {"properties": {"a": member, "type": {"const": "kept"}}, "required": ["a", "type"]}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    chat = sdk(written(("f", json.dumps({"a": value, "type": "lost"}))))
    [(_, arguments)] = calls_of(chat.create(**WITH_TOOLS | {"tools": [tool]}, tool_choice="required").choices[0])
    assert json.loads(arguments) == {"a": value, "type": "kept"}


def test_the_real_models_call_is_not_stopped_by_a_stop_string_and_shows_no_markup_when_cut(real_worker):
    schema = {"properties": {"text": {"const": "one END two"}}, "required": ["text"], "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "say", "parameters": schema}}
    asked = WITH_TOOLS | {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False, "stop": ["END"]}
    [whole] = real_worker.sdk.chat.completions.create(**asked).choices
    assert (json.loads(calls_of(whole)[0][1]), whole.finish_reason) == ({"text": "one END two"}, "tool_calls")
    [cut] = real_worker.sdk.chat.completions.create(**asked | {"max_tokens": 2}).choices
    assert (cut.message.content, cut.finish_reason) == ("", "length")


AWKWARD = st.lists(st.sampled_from(['"', "\\", "{", "}", "é", "</tool_call>", "<tool_call>"]), max_size=4).map("".join)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=3), st.integers(1, 150))
def test_calls_are_found_wherever_the_text_is_split(awkward, size):
    calls = [(name, json.dumps({"a": {"b": value}})) for name, value in awkward]
    text, splitter, stream = "a < b \n" + written(*calls), Splitter(Markup(calls="after")), CallStream()
    parts = [splitter.push(text[at : at + size]) for at in range(0, len(text), size)]
    pushed = [(part.content, stream.push(part.calls)) for part in parts]
    found = {}
    for delta in (delta for _, deltas in pushed for delta in deltas):
        name, arguments = found.get(delta["index"], (delta["function"].get("name"), ""))
        found[delta["index"]] = name, arguments + delta["function"]["arguments"]
    assert ("".join(content for content, _ in pushed), list(found.values())) == ("a < b", calls)
    assert stream.has_whole_calls


def test_a_token_of_its_own_for_the_tag_counts_as_that_text(tmp_path):
    path = str(tiny.write_target(tmp_path, ends=True) / "tokenizer.json")
    added = tokenizers.Tokenizer.from_file(path)
    added.add_tokens(["<tool_call>"])
    added.save(path)
    table = build_token_table(Tokenizer(tmp_path), tiny.VOCABULARY + 1)
    assert Grammar.compile('start: "<tool_call>x"', table).allowed()[tiny.VOCABULARY]
    free = Grammar.compile("start: /(?s:.*)/", table).allowed()
    assert (free[tiny.VOCABULARY], free[tiny.END], free[tiny.MASK]) == (True, True, False)


def test_the_real_model_makes_a_forced_call_and_reads_its_result(real_worker):
    messages = [{"role": "user", "content": "What is the weather in Rome?"}]
    ask = {"model": "tiny", "messages": messages, "tools": [WEATHER], "temperature": 0, "max_tokens": 64}
    reply = real_worker.sdk.chat.completions.parse(**ask, tool_choice="required", parallel_tool_calls=False)
    [call] = reply.choices[0].message.tool_calls
    assert (call.function.parsed_arguments, reply.choices[0].finish_reason) == ({"city": "Rome"}, "tool_calls")
    messages += [reply.choices[0].message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}]
    after = real_worker.sdk.chat.completions.create(**ask | {"max_tokens": 1})
    assert after.usage.prompt_tokens == real_worker.post(ask, "/tokenize").json()["count"] > reply.usage.total_tokens
