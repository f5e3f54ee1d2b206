"""The four wire formats behind one face, so that one test can put the same question to each."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import pytest
import requests

from draftline.protocol.formats.routes import GENERATING
from tests.support.calls import HELLO, events

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TWO_CALLS = [("weather", '{"city": "Oslo"}'), ("weather", '{"city": "Lima"}')]


@dataclass(frozen=True)
class Reply:
    status: int
    events: list  # a response that is not a stream is one event
    text: str = ""
    end: str | None = None  # in the format's own words
    usage: dict | None = None
    error: dict | None = None
    id: str | None = None


@dataclass(frozen=True)
class Wire:
    name: str
    path: str
    prompt_field: str
    limit_field: str
    ends: tuple[str, str]  # its words for an answer that finished, and for one that was cut short
    read: Callable[[dict], dict]  # what one event adds to a `Reply`
    tool: dict | None = None

    def prompt(self, text):
        if self.prompt_field == "prompt":
            return {"prompt": "as long as a template " + text}
        return {self.prompt_field: [{"role": "user", "content": text}]}

    def body(self, max_tokens=1000, **fields):
        """Its prompt is ten tokens in every format."""
        return {"model": "tiny", **self.prompt(HELLO[0]["content"]), self.limit_field: max_tokens, **fields}

    def send(self, api, **fields):
        return requests.post(api.url + self.path, json=self.body(**fields), headers=api.headers, stream=True)

    def ask(self, api, **fields):
        return self.reply(self.send(api, **fields))

    def reply(self, response):
        is_stream = response.headers["content-type"].startswith("text/event-stream")
        seen = list(events(response)) if is_stream else [response.json(parse_float=Decimal)]
        text, found = "", {}
        for event in seen:
            if event != "[DONE]":
                said = {"error": event["error"]} if event.get("error") else self.read(event)
                text += said.pop("text", None) or ""
                found |= {name: value for name, value in said.items() if value}
        return Reply(response.status_code, seen, text, **found)


def _read_choices(event):
    choice = (event["choices"] or [{}])[0]
    text = choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content")
    return {"id": event["id"], "usage": event.get("usage"), "text": text, "end": choice.get("finish_reason")}


def _read_response(event):
    if event.get("type") == "response.output_text.delta":
        return {"text": event["delta"]}
    response = event.get("response") or (event if "output" in event else {})
    parts = [part for item in event.get("output", []) if item["type"] == "message" for part in item["content"]]
    text = "".join(part["text"] for part in parts)
    return {"id": response.get("id"), "usage": response.get("usage"), "end": response.get("status"), "text": text}


def _read_message(event):
    part = event.get("message") or event.get("delta") or event
    text = "".join(block.get("text", "") for block in part.get("content", [part]))
    return {"id": part.get("id"), "usage": event.get("usage"), "end": part.get("stop_reason"), "text": text}


_FUNCTION = {"name": "weather", "parameters": WEATHER}
CHAT = Wire(
    "chat",
    "/v1/chat/completions",
    "messages",
    "max_tokens",
    ("stop", "length"),
    _read_choices,
    {"type": "function", "function": _FUNCTION},
)
COMPLETIONS = Wire("completions", "/v1/completions", "prompt", "max_tokens", ("stop", "length"), _read_choices)
RESPONSES = Wire(
    "responses",
    "/v1/responses",
    "input",
    "max_output_tokens",
    ("completed", "incomplete"),
    _read_response,
    {"type": "function", **_FUNCTION},
)
MESSAGES = Wire(
    "messages",
    "/v1/messages",
    "messages",
    "max_tokens",
    ("end_turn", "max_tokens"),
    _read_message,
    {"name": "weather", "input_schema": WEATHER},
)
WIRES = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)
BODIES = {wire.name: served.body for wire in WIRES for served in GENERATING if served.path == wire.path}
CONVERSATIONS = (CHAT, RESPONSES, MESSAGES)


def in_each(*wires):
    """Runs a test once for each of these formats, or else for all four, as `wire`."""
    return pytest.mark.parametrize("wire", wires or WIRES, ids=lambda wire: wire.name)


def choices_of(reply):
    """The text and the finish reason of each choice of a chat or a plain completion."""
    parts = [choice for event in reply.events if event != "[DONE]" for choice in event["choices"]]
    choices = [("", None)] * (1 + max(part["index"] for part in parts))
    for part in parts:
        said, (text, end) = _read_choices({"id": reply.id, "choices": [part]}), choices[part["index"]]
        choices[part["index"]] = text + (said["text"] or ""), said["end"] or end
    return choices


def last_sent(worker):
    return worker.requests[-1][1]


def turns(worker):
    """The last conversation that a worker got: each message's role, text, reasoning, calls and the call it answers."""
    return [
        (
            message["role"],
            message["content"],
            message.get("reasoning"),
            [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])],
            message.get("tool_call_id"),
        )
        for message in last_sent(worker)["messages"]
    ]
