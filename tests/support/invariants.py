"""Each format's invariants, as in docs/api/formats.md. A reader asserts them, and returns what the answer said."""

import json
import math
import re
from dataclasses import dataclass, field


@dataclass
class Said:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # each one's name and arguments
    end: str = ""  # stop, length or tool_calls
    scored: str = ""  # the tokens that have logprobs


def read(wire, reply, is_stream, choice=None):
    """`choice` picks one of several."""
    assert (reply.status, reply.error) == (200, None)
    events = reply.events if choice is None else [_with_only(choice, event) for event in reply.events]
    said, ids = _READERS[wire.name](events if is_stream else None, events[-1])
    assert all(ids) and len(set(ids)) == len(said.calls)
    assert said.end == "length" or (said.end == "tool_calls") == bool(said.calls)
    assert all(name and isinstance(arguments, str) for name, arguments in said.calls)
    return said


def _with_only(index, event):
    if event == "[DONE]":
        return event
    return event | {"choices": [choice | {"index": 0} for choice in event["choices"] if choice["index"] == index]}


def _spelt(logprobs):
    assert all(math.isfinite(each["logprob"]) for each in logprobs)
    return "".join(each["token"] for each in logprobs)


def _choices(events, last):
    if events:
        assert last == "[DONE]"
        *chunks, _ = events
    else:
        chunks = [last]
    assert len({(chunk["id"], chunk["model"], chunk["created"]) for chunk in chunks}) == 1
    usage = chunks[-1]["usage"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] <= usage["prompt_tokens"]
    assert usage["completion_tokens_details"]["reasoning_tokens"] <= usage["completion_tokens"]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert all(choice["index"] == 0 for choice in choices)
    assert [choice["finish_reason"] for choice in choices[:-1]] == [None] * (len(choices) - 1)
    return choices


def _completions(events, last):
    choices = _choices(events, last)
    said = Said(text="".join(choice["text"] for choice in choices), end=choices[-1]["finish_reason"])
    for scores in filter(None, (choice["logprobs"] for choice in choices)):
        pairs = zip(scores["tokens"], scores["token_logprobs"], strict=True)
        said.scored += _spelt([{"token": token, "logprob": logprob} for token, logprob in pairs])
    return said, []


def _chat(events, last):
    choices = _choices(events, last)
    said, ids = Said(end=choices[-1]["finish_reason"]), []
    said.scored = "".join(_spelt(choice["logprobs"]["content"]) for choice in choices if choice["logprobs"])
    deltas = [choice["delta" if events else "message"] for choice in choices]
    assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
    for delta in deltas:
        said.text, said.reasoning = (
            said.text + (delta.get("content") or ""),
            said.reasoning + delta.get("reasoning", ""),
        )
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                assert call["type"] == "function"
                ids.append(call["id"])
                said.calls.append([call["function"]["name"], ""])
            assert ("name" in call["function"]) == ("id" in call)
            assert not events or call["index"] == len(ids) - 1
            said.calls[-1][1] += call["function"]["arguments"]
    return said, ids


def _responses(events, last):
    response = last["response"] if events else last
    items, is_cut = response["output"], response["status"] == "incomplete"
    assert response["status"] in ("completed", "incomplete")
    assert response["incomplete_details"] == ({"reason": "max_output_tokens"} if is_cut else None)
    assert len({item["id"] for item in items}) == len(items)
    assert not items or items[-1]["status"] == response["status"]
    texts = [item["arguments"] if item["type"] == "function_call" else item["content"][0]["text"] for item in items]
    if events:
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        kinds = [event["type"] for event in (*events[:2], last)]
        assert kinds == ["response.created", "response.in_progress", f"response.{response['status']}"]
        assert (places := [event["output_index"] for event in events[2:-1]]) == sorted(places)
        assert set(places) == set(range(len(items)))
        for index, item in enumerate(items):
            added, *between, done = (event for event in events if event.get("output_index") == index)
            assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
            assert (done["type"], done["item"]) == ("response.output_item.done", item)
            assert {event["item_id"] for event in between} == {item["id"]}
            assert "".join(event.get("delta", "") for event in between) == texts[index]
    said, ids = Said(), []
    for item, text in zip(items, texts, strict=True):
        if item["type"] == "function_call":
            assert item["status"] == "incomplete" or text.strip()
            said.calls.append([item["name"], text])
            ids.append(item["call_id"])
        elif item["type"] == "message":
            said.text += text
            said.scored += _spelt(item["content"][0]["logprobs"])
        else:
            said.reasoning += text
    said.end = "length" if is_cut else "tool_calls" if ids else "stop"
    return said, ids


def _messages(events, last):
    message = _built(events) if events else last
    assert (message["stop_sequence"] is not None) == (message["stop_reason"] == "stop_sequence")
    ends = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
    said = Said(end=ends[message["stop_reason"]])
    ids = []
    for block in message["content"]:
        if block["type"] == "tool_use":
            written = block.get("partial_json") or json.dumps(block["input"])
            arguments = json.loads(written)
            assert isinstance(block["input"], dict) and isinstance(arguments, dict)
            said.calls.append([block["name"], arguments.get("INVALID_JSON", written)])
            ids.append(block["id"])
        elif block["type"] == "text":
            assert block["text"]
            said.text += block["text"]
        else:
            assert block["signature"]
            said.reasoning += block["thinking"]
    return said, ids


def _built(events):
    block = "content_block_start (content_block_delta )*content_block_stop "
    assert re.fullmatch(f"message_start ({block})*message_delta message_stop", " ".join(e["type"] for e in events))
    blocks = []
    for event in events[1:-2]:
        if event["type"] == "content_block_start":
            blocks.append(dict(event["content_block"]))
        assert event["index"] == len(blocks) - 1
        for name, more in event.get("delta", {}).items():
            if name != "type":
                blocks[-1][name] = blocks[-1].get(name, "") + more
    assert all(count <= events[-2]["usage"][name] for name, count in events[0]["message"]["usage"].items())
    return {"content": blocks, **events[-2]["delta"]}


_READERS = {"chat": _chat, "completions": _completions, "responses": _responses, "messages": _messages}
