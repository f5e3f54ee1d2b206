"""Whatever a worker sends, an answer keeps its format's invariants, or is a 502 that costs nothing."""

import json
import math
import random
import re
from dataclasses import replace
from itertools import combinations, pairwise, zip_longest

import msgspec
import pytest

from draftline.fleet.models import Worker
from draftline.protocol.types import Request, is_json_object
from draftline.protocol.worker.reader import ChunkReader
from draftline.protocol.worker.tool_calls import CallAssembler, Fragment, Function
from draftline.usage.models import Receipt
from tests.support import invariants
from tests.support.calls import HELLO, events
from tests.support.formats import CHAT, COMPLETIONS, CONVERSATIONS, MESSAGES, RESPONSES, choices_of, in_each
from tests.support.invariants import Said
from tests.support.scripted_answers import event, usage

SEEDS = range(60)
DONE = b"data: [DONE]\n\n"
WORDS = ["word ", "naïve ", "\U0001f600", "\u2028", "\n\n", "data: ", '"', "NaN ", "\\"]
NEAR_MISSES = ["word!", '"!', "\n\n!", " !"]  # with one more, too many stop strings to be left to a worker
ROME = '{"city": "Rome"}'
WHOLE_CALL = {"id": "c", "function": {"name": "weather", "arguments": ROME}}


def sends(worker, *chunks):
    worker.script.pause_after, worker.script.then = -1, b"".join(chunks)


def chunk(finish_reason=None, counts=None, **delta):
    return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}], usage=counts)


def call(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def message(**fields):
    return event(choices=[{"delta": {}, "message": fields}])


def heard(api, wire, stream, **fields):
    return invariants.read(wire, wire.ask(api, stream=stream, **fields), stream)


def an_answer(chance, is_chat):
    """What a model says, and a delta for each of its tokens as some server might write it."""
    thoughts, words = (chance.choices(WORDS, k=chance.choice([0, 1, 6])) for _ in range(2))
    said = Said("".join(thoughts) * is_chat, "".join(words), [], chance.choice(["stop", "stop", "length"]))
    name = chance.choice(["reasoning", "reasoning_content"])
    in_parts = is_chat and chance.random() < 0.2
    deltas = [{name: each} for each in thoughts * is_chat]
    deltas += [{"content": [{"type": "text", "text": each}] if in_parts else each} for each in words]
    count = chance.choice([0, 1, 3]) * is_chat
    indices = chance.choice(["right", "right", "from one", "all zero", "none", "first only"])
    ids = chance.choice(["right", "right", "none", "the same", "repeated"])
    streams = []
    for number in range(count):
        tool, arguments = (
            chance.choice(["weather", "clock"]),
            json.dumps({"n": number, "s": chance.choice(["}", "NaN", '"'])}),
        )
        is_apart = indices == "right" or number == count - 1  # or only its closing brace tells it from the next
        if said.end == "length" and number == count - 1:
            arguments = arguments[:-3]
        elif is_apart and chance.random() < 0.3:
            arguments = chance.choice([arguments[:-3], arguments.replace('"n"', "n"), "n = 1"])
        said.calls.append([tool, arguments])
        cut = chance.randrange(1, len(arguments))
        resent = arguments if is_apart and said.end != "length" and is_json_object(arguments) else arguments[cut:]
        functions = chance.choice(
            [
                [{"name": tool}, {"arguments": arguments[:cut]}, {"arguments": arguments[cut:]}],
                [{"name": tool, "arguments": arguments[:cut]}, {"name": tool, "arguments": arguments[cut:]}],
                [{"name": tool[:2], "arguments": ""}, {"name": tool[2:]}, {"name": "", "arguments": arguments}],
                [{"name": tool, "arguments": json.loads(arguments) if is_json_object(arguments) else arguments}],
                [{"name": tool, "arguments": arguments[:cut]}, {"arguments": resent}],
            ]
        )
        streams.append([])
        for at, function in enumerate(functions):
            index = {"right": number, "from one": number + 1, "all zero": 0, "first only": None if at else number}
            call_id = "same" if ids == "the same" else f"call_{number}" if ids == "repeated" or not at else None
            fragment = {"index": index.get(indices), "id": None if ids == "none" else call_id, "function": function}
            streams[-1].append({"tool_calls": [fragment]})
    has_whole_names = all(each[0]["tool_calls"][0]["function"]["name"] in ("weather", "clock") for each in streams)
    if indices == "right" and has_whole_names and chance.random() < 0.5:
        streams = zip_longest(*streams)
    deltas += [delta for each in streams for delta in each if delta]
    return replace(said, end="tool_calls" if count and said.end == "stop" else said.end), deltas


def a_stream(chance, said, deltas, is_chat, n):
    """Returns its bytes, and whether it ends with counts that are true. Each of `n` choices says the same."""
    is_cut_in_a_call = said.end == "length" and said.calls
    words = ["length", "MAX_TOKENS"] if said.end == "length" else ["stop", "eos", "end_turn", "tool_calls", "STOP"]
    finish = chance.choice(words + ["tool_calls", "stop"] * bool(is_cut_in_a_call))
    true = usage(100, n * len(deltas), prompt_tokens_details={"cached_tokens": 96})
    early = {"prompt_tokens_details": {"cached_tokens": 0}}
    running = chance.choice(
        [
            lambda sent: None,
            lambda sent: usage(100, sent),
            lambda sent: usage(100, sent, **early),
            lambda sent: usage(0, 0),
            lambda sent: usage(100, 0),
            lambda sent: {"prompt_tokens": None, "completion_tokens": float(sent)},
            lambda sent: usage(100, 0 if is_cut_in_a_call else min(sent, 1)),  # a credible 1 would hide the cut
            lambda sent: usage(-1, -1),
        ]
    )
    last = chance.choice([true, true, None, usage(0, 0), {}, usage(100, 5000), usage(10**6, 0)])
    has_names_in_pieces = re.search("'(we|cl)'", str(deltas))
    finishes_each = said.end != "length" and chance.random() < 0.2 and not has_names_in_pieces
    has_done = chance.random() < 0.7
    is_end_plain = said.end != "length" or (last is true and n == 1)
    if has_done and deltas and is_end_plain and not finishes_each and chance.random() < 0.3:
        finish = None
    chunks = []
    for sent, delta in enumerate([{"role": "assistant"}, *deltas, {}]):
        is_last = sent > len(deltas)
        choice = {"delta": delta} if is_chat else {"text": delta.get("content")}
        choice["logprobs"] = chance.choice([None, [], {"content": None}])
        if token := delta.get("content"):
            token, logprob = token if isinstance(token, str) else token[0]["text"], chance.choice([-0.5, -math.inf])
            scores = [{"token": token, "logprob": logprob}]
            choice["logprobs"] = chance.choice(
                [{"content": scores}, scores, {"tokens": [token], "token_logprobs": [logprob]}]
            )
        choice["finish_reason"] = finish if is_last or (finishes_each and sent) else chance.choice([None, ""])
        choice["stop_reason"] = "<|im_end|>" if is_last else None
        for index in range(n):
            choices = [choice | {"index": index or chance.choice([0, None, "0"])}]
            chunks.append({"choices": choices, "usage": running(min(sent, len(deltas))), "error": None})
    chunks.append({"choices": chance.choice([[], None]), "usage": last})
    newline, field = chance.choice(["\n", "\r\n", "\r"]), chance.choice(["data: ", "data:"])
    lines = []
    for each in chunks:
        noise = ["", "", "data:\n\n", ": ping\n\n", "event: ping\ndata: {}\n\n", "data: null\n\n", "id: 1\n"]
        written = json.dumps(each, ensure_ascii=chance.random() < 0.5)
        if chance.random() < 0.2:
            written = written.replace('"usage":', f'\n{field}"usage":')
        lines.append(f"{chance.choice(noise)}{field}{written}\n\n")
    body = "".join(lines) + "data: [DONE]\n\n" if has_done else "".join(lines).rstrip("\n")
    return body.replace("\n", newline).encode(), last is true


@in_each()
def test_a_sloppy_stream_gives_the_answer_that_was_meant_and_is_charged(api, worker, wire):
    for seed in SEEDS:
        chance, is_chat, stream = random.Random(seed), wire is not COMPLETIONS, seed % 3 > 0
        said, deltas = an_answer(chance, is_chat)
        n = chance.choice([1, 1, 2]) if wire in (CHAT, COMPLETIONS) else 1
        data, ends_with_counts = a_stream(chance, said, deltas, is_chat, n)
        sends(worker, data)
        limit = max(1, len(deltas)) if said.end == "length" else 1000
        fields = {"max_tokens": limit} | ({"n": n} if n > 1 else {})
        if wire is not RESPONSES and chance.random() < 0.4:
            stop = chance.choice(["word ", "naïve ", "data: ", "NaN "])
            fields["stop_sequences" if wire is MESSAGES else "stop"] = [stop, *NEAR_MISSES]
            if stop in said.text:
                said, ends_with_counts = Said(said.reasoning, said.text.partition(stop)[0], end="stop"), False
        if wire is not MESSAGES and chance.random() < 0.5:
            fields["top_logprobs" if wire is RESPONSES else "logprobs"], said.scored = 1, said.text
        reply = wire.ask(api, stream=stream, **fields)
        for choice in range(n) if n > 1 else [None]:
            assert invariants.read(wire, reply, stream, choice) == said, (seed, fields, data)
        receipt = Receipt.objects.latest("pk")
        assert receipt.prompt_tokens and bool(deltas) <= receipt.completion_tokens <= n * limit, (seed, data)
        if ends_with_counts:
            assert (receipt.prompt_tokens, receipt.cached_tokens, receipt.completion_tokens) == (
                100,
                96,
                n * len(deltas),
            ), (seed, fields, data)


@in_each(*CONVERSATIONS)
def test_a_call_that_the_limit_cut_is_not_passed_off_as_whole(api, worker, wire, stream):
    sends(worker, call('{"city": "Ro', "weather", index=0), chunk("tool_calls", usage(10, 3)), DONE)
    assert heard(api, wire, stream, max_tokens=3) == Said(calls=[["weather", '{"city": "Ro']], end="length")
    sends(worker, call(ROME, "weather", index=0), chunk("tool_calls", usage(10, 3)), DONE)
    assert heard(api, wire, stream, max_tokens=3).end == "tool_calls"


@pytest.mark.parametrize("arguments", ['{"path": "a", "city": "Ro', '{"city": Rome}', ROME + "}"])
def test_anthropics_sdk_is_told_of_a_broken_call_in_a_stream_too(api, worker, arguments):
    sends(worker, call(arguments[:9], "weather"), call(arguments[9:]), chunk("tool_calls", usage(10, 5)), DONE)
    with api.anthropic().messages.stream(**MESSAGES.body()) as seen:
        deltas = [each.delta.partial_json for each in seen if each.type == "content_block_delta"]
        assert seen.get_final_message().content[0].input == {"INVALID_JSON": arguments}
    assert deltas[:-1] == ["", ""]  # the connection is not silent meanwhile


@in_each(*CONVERSATIONS)
def test_done_ends_an_answer_that_has_no_finish_reason_and_it_is_charged(api, worker, wire):
    text, called = chunk(content="Hi"), call("", "weather")
    for said, limit, end in [(text, 9, "stop"), (text, 3, "length"), (called, 9, "tool_calls")]:
        sends(worker, said, event(choices=[], usage=usage(10, 3)), DONE)
        assert heard(api, wire, stream=True, max_tokens=limit).end == end
        receipt = Receipt.objects.latest("pk")
        assert (receipt.completion_tokens, receipt.estimated, receipt.cost_nanos > 0) == (3, False, True)


def test_done_does_not_make_up_for_a_choice_that_said_nothing(api, worker):
    sends(worker, chunk(content="Hi"), event(choices=[{"index": 1, "delta": {"role": "assistant"}}]), DONE)
    assert (CHAT.ask(api, n=2).status, api.balance()) == (502, 1)


@in_each(CHAT, MESSAGES)
@pytest.mark.parametrize("arguments", [ROME, "{}"])
def test_a_stop_string_after_a_call_ends_the_answer_as_a_call(api, worker, wire, arguments):
    sends(worker, call(arguments, "weather"), chunk(content="ok END x"), chunk("tool_calls"), DONE)
    said = heard(api, wire, stream=True, tools=[wire.tool], **{"stop" if wire is CHAT else "stop_sequences": ["END"]})
    assert said == Said(text="ok ", calls=[["weather", arguments]], end="tool_calls")


def test_a_first_character_of_several_tokens_has_a_logprob_for_each(api, worker, stream):
    def scored(spelt, **delta):
        scores = [{"token": spelt.decode(errors="replace"), "logprob": -1, "bytes": list(spelt)}]
        return event(choices=[{"delta": delta, "logprobs": {"content": scores}}])

    first, second = b"\xf0\x9f", b"\x8c\x8a"
    thoughts = [scored(first), scored(second, reasoning="\U0001f30a"), scored(b"</think>")]
    for before in ([], thoughts):
        sends(worker, *before, scored(first), scored(second, content="\U0001f30a"), chunk("stop"), DONE)
        last = RESPONSES.ask(api, stream=stream, include=["message.output_text.logprobs"]).events[-1]
        scores = last.get("response", last)["output"][-1]["content"][0]["logprobs"]
        assert [bytes(each["bytes"]) for each in scores] == [first, second]


CALLS = {
    "a fragment with no index": [call('{"city": ', "weather", index=0, id="call_0"), call('"Rome"}')],
    "a new index for each fragment": [call('{"city": ', "weather", index=0), call('"Rome"}', index=1)],
    "arguments as an object": [call({"city": "Rome"}, "weather")],
    "all of it again at the end": [call(ROME, "weather", index=0, id="c"), call(ROME, "weather", index=0, id="c")],
    "an empty object first": [call("{}", "weather", index=0, id="c"), call(ROME, index=0)],
    "all of it again, as an object": [
        call(ROME, "weather", index=0, id="c"),
        call({"city": "Rome"}, "weather", id="c"),
    ],
    "all of it again, spelt otherwise": [call(ROME, "weather", index=0), call('{"city":"Rome"}', index=0)],
    "an empty object last": [call(ROME, "weather", index=0), call("{}", index=0)],
    "the older field": [chunk(function_call={"name": "weather"}), chunk(function_call={"arguments": ROME})],
    "half, and then all of it": [call('{"city": ', "weather", index=0, id="c"), call(ROME, "weather", index=0, id="c")],
    "all so far in each fragment": [call(ROME[:end], "weather", index=0) for end in range(len(ROME) + 1)],
    "a new id for each fragment": [call(ROME[at : at + 3], "weather", index=0, id=f"c{at}") for at in range(0, 16, 3)],
    "an index in a string": [call('{"city": ', "weather", index="0"), call('"Rome"}', index=0)],
    "only in a last message": [chunk(role="assistant"), message(tool_calls=[WHOLE_CALL])],
    "again in a last message": [call(ROME, "weather", index=0), message(tool_calls=[WHOLE_CALL])],
    "its arguments only in a last message": [call("", "weather", index=0), message(tool_calls=[WHOLE_CALL])],
    "a name that comes last": [call(ROME, index=0, id="c"), call("", "weather", index=0)],
}


@pytest.mark.parametrize("way", CALLS)
def test_a_call_is_put_together(api, worker, way):
    sends(worker, *CALLS[way], chunk("stop"), DONE)
    for wire in CONVERSATIONS:
        assert heard(api, wire, stream=True) == Said(calls=[["weather", ROME]], end="tool_calls")


@in_each(*CONVERSATIONS)
def test_calls_that_open_with_empty_objects_are_filled_afterwards(api, worker, wire):
    opened = [call("{}", "weather", index=n, id=f"c{n}") for n in range(3)]
    sends(worker, *opened, call(ROME, index=0), call(ROME, index=2), chunk("tool_calls"), DONE)
    assert heard(api, wire, stream=True).calls == [["weather", ROME], ["weather", "{}"], ["weather", ROME]]


@pytest.mark.parametrize("written", ['{"a": {"a": 1}}', '{"a":{"a":{"a":-1.5e+3}},"b":true}', r'{"{":"{\ud83d\ude00"}'])
def test_arguments_that_only_look_resent_are_never_changed(written):
    for cuts in combinations(range(len(written) + 1), 3):
        calls, parts = CallAssembler((), (), is_parallel=True), [written[a:b] for a, b in pairwise((0, *cuts))]
        sent = [Fragment(0, "c", Function("weather", msgspec.Raw(json.dumps(part)))) for part in parts]
        deltas = [delta for each in sent for delta in calls.add(each)]
        deltas += calls.finish(is_cut=cuts[-1] < len(written))
        assert "".join(delta.arguments for delta in deltas) == written[: cuts[-1]], parts


def test_a_nested_object_that_the_limit_cut_is_not_taken_for_a_whole_call(api, worker):
    sends(worker, call('{"city": ', "weather"), call(ROME), chunk("tool_calls", usage(10, 3)), DONE)
    assert heard(api, CHAT, stream=True, max_tokens=3).end == "length"


def test_a_broken_call_does_not_swallow_the_next(api, worker):
    sends(worker, call('{"city": ', "weather", index=0, id="a"), call(ROME, "weather", index=0, id="b"), chunk("stop"))
    assert heard(api, CHAT, stream=True).calls == [["weather", '{"city": '], ["weather", ROME]]


def test_two_calls_with_nothing_but_their_names_stay_two(api, worker):
    sends(worker, call("", "weather"), call("", "clock"), chunk("tool_calls"), DONE)
    tools = [CHAT.tool, {"function": {"name": "clock"}}]
    assert heard(api, CHAT, stream=True, tools=tools).calls == [["weather", "{}"], ["clock", "{}"]]


TEXTS = {
    "repeated in a last message": [
        chunk(content="a \U0001f600"),
        event(choices=[{"message": {"content": "a \U0001f600"}}]),
    ],
    "only in a last message": [chunk(role="assistant"), message(content="a \U0001f600")],
    "in a message for each piece": [message(content="a "), message(content="\U0001f600")],
    "beside an empty delta": [event(choices=[{"text": "a \U0001f600", "delta": {}}])],
    "beside a list of no logprobs": [event(choices=[{"index": "0", "text": "a \U0001f600", "logprobs": []}])],
    "as a refusal": [chunk(refusal="a \U0001f600")],
    "cut inside a character": [chunk(content="a \ud83d"), b"data: ping\n\n", chunk(content="\ude00")],
    "beside figures that cannot be read": [event(choices=[{"text": "a \U0001f600"}], timings={"prompt_n": None})],
}


@pytest.mark.parametrize("way", TEXTS)
def test_text_is_passed_on_once_and_whole(api, worker, way):
    sends(worker, *TEXTS[way], chunk("stop"), DONE)
    assert heard(api, CHAT, stream=True) == Said(text="a \U0001f600", end="stop")


def test_a_last_message_adds_only_what_the_deltas_left_out(api, worker):
    last = message(reasoning="Hm", content="Hi", tool_calls=[WHOLE_CALL])
    sends(worker, chunk(content="Hi"), last, chunk("stop"), DONE)
    assert heard(api, CHAT, stream=True) == Said("Hm", "Hi", [["weather", ROME]], "tool_calls")


def test_a_thinking_part_is_reasoning(api, worker):
    parts = [{"type": "thinking", "thinking": each} for each in ("H", [{"type": "text", "text": "m"}])]
    sends(worker, chunk("stop", content=[*parts, {"type": "text", "text": "Hi"}]), DONE)
    assert heard(api, CHAT, stream=True) == Said("Hm", "Hi", end="stop")


@pytest.mark.parametrize("newline", [b"\r", b"\r\n"])
def test_lines_are_read_however_they_end_and_wherever_a_read_does(newline):
    data = (chunk(content="Hi").replace(b'"usage"', b'\ndata: "usage"') + DONE).replace(b"\n", newline)
    reader = ChunkReader(None, Request(model="tiny"))
    text = "".join(each.text for byte in data for each in reader.read(bytes([byte])))
    assert (text, reader.is_done, reader.error) == ("Hi", True, None)


def test_a_call_gets_no_id_that_the_conversation_has_and_is_alone_if_asked(api, worker):
    sends(worker, *(call(ROME, "weather", index=n, id=f"call_{n}") for n in range(2)), chunk("tool_calls"), DONE)
    earlier = {"role": "assistant", "tool_calls": [{"id": "call_0", "function": {"name": "weather"}}]}
    reply = CHAT.ask(api, messages=[earlier, *HELLO], tools=[CHAT.tool], parallel_tool_calls=False)
    [only] = reply.events[0]["choices"][0]["message"]["tool_calls"]
    assert only["id"] not in ("call_0", "call_1")


@in_each()
@pytest.mark.parametrize(
    "counts", [usage(0, 0), usage(10, 0), usage(10, 1), usage(10, 5000), usage(10**6, 0), []], ids=str
)
def test_counts_that_cannot_be_right_give_way_to_an_estimate(api, worker, wire, counts):
    for each in (counts, None):
        sends(worker, *[chunk(counts=each, content="word ")] * 50, chunk("stop", counts), DONE)
        assert heard(api, wire, stream=False) == Said(text="word " * 50, end="stop")
        receipt = Receipt.objects.latest("pk")
        assert (receipt.prompt_tokens, 50 <= receipt.completion_tokens <= 62, receipt.estimated) == (10, True, True)


def test_so_does_a_sum_of_zero_over_several_choices(api, worker):
    said = (event(choices=[{"index": n, "delta": {"content": "word"}, "finish_reason": "stop"}]) for n in range(2))
    sends(worker, *said, event(choices=[], usage=usage(0, 0)), DONE)
    reply = CHAT.ask(api, n=2)
    assert choices_of(reply) == [("word", "stop")] * 2
    assert (reply.usage["prompt_tokens"], reply.usage["completion_tokens"]) == (10, 2)


def test_a_worker_that_neither_counts_nor_stops_is_cut_and_charged(api, worker):
    sends(worker, *[chunk(content="x" * 1000)] * 9)
    reply = CHAT.ask(api, max_tokens=2)
    assert (reply.end, len(reply.text), reply.usage["completion_tokens"]) == ("length", 2000, 2)


def test_an_answer_that_was_not_streamed_and_a_logprob_of_no_chance_are_read(api, worker):
    scores = {
        "content": [{"token": "NaN", "logprob": float("-inf"), "top_logprobs": [{"token": "a", "logprob": None}]}]
    }
    choice = {"message": {"content": "NaN"}, "logprobs": scores, "finish_reason": "stop"}
    sends(worker, json.dumps({"choices": [choice], "usage": usage(10, 1)}, indent=2).encode())
    reply = CHAT.ask(api, logprobs=True, top_logprobs=1)
    [score] = reply.events[0]["choices"][0]["logprobs"]["content"]
    assert (reply.text, score["logprob"], score["top_logprobs"][0]["logprob"]) == ("NaN", -9999, -9999)


@pytest.mark.parametrize(
    "broken",
    [call(ROME) + chunk("tool_calls"), chunk("error"), b'data: {"choices": [\n\n', chunk(content=[{"type": "image"}])],
    ids=["call", "end", "JSON", "part"],
)
def test_what_cannot_be_mended_is_a_free_502(api, worker, broken):
    sends(worker, broken, chunk("stop"), DONE)
    assert (CHAT.ask(api).status, api.balance()) == (502, 1)


@pytest.mark.parametrize(
    ("script", "honours", "first"),
    [
        ({"counts": "at the end", "tokenizes": False}, None, (0, 0)),
        ({"cached_tokens": 96, "states_cached_early": False}, None, (0, 0)),
        ({"cached_tokens": 96}, None, (4, 96)),
        ({}, ["max_tokens"], (100, 0)),
    ],
)
def test_message_start_has_the_input_only_once_it_cannot_fall(api, worker, script, honours, first):
    vars(worker.script).update(script, pause_after=1)
    Worker.objects.update(honours=honours)
    seen = events(MESSAGES.send(api, stream=True, **MESSAGES.prompt("incomprehensible " * 95)))
    start = next(seen)["message"]["usage"]
    worker.script.resume.set()
    end = list(seen)[-2]["usage"]
    assert (start["input_tokens"], start["cache_read_input_tokens"]) == first
    assert end["input_tokens"] + end["cache_read_input_tokens"] == 100
