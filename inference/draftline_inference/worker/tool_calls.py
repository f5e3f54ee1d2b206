"""Tool calls in the Hermes format: written into a conversation, and parsed from an answer as it arrives."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from draftline_inference.core import exact_json
from draftline_inference.text.chat_template import ChatTemplate, Message
from draftline_inference.text.markup import OPEN_CALL

# A call is OPEN_CALL, BEFORE_NAME, the name, BEFORE_ARGUMENTS, the arguments, AFTER_ARGUMENTS.
BEFORE_NAME, BEFORE_ARGUMENTS, AFTER_ARGUMENTS = '\n{"name": ', ', "arguments": ', "}\n</tool_call>"
_HEAD = re.compile(re.escape(OPEN_CALL + BEFORE_NAME) + r'("(?:[^"\\]|\\.)*")' + re.escape(BEFORE_ARGUMENTS))


def knows_hermes(template: ChatTemplate) -> bool:
    """Whether a template teaches this format. Calls in another would reach the client as text."""
    return "tools" in template.variables and OPEN_CALL in template.source


def with_tools_as_text(messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> list[Message]:
    """The conversation with its tools, calls and results written out, for a template that lacks the format."""
    written: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{message['content']}\n</tool_response>" for message in run)
            written.append(Message(role="user", content="\n".join(results)))
        else:
            written += map(_with_calls_as_text, run)
    if tools:
        own = written.pop(0)["content"] + "\n\n" if written[0]["role"] == "system" else ""
        written.insert(0, Message(role="system", content=own + _instructions(tools)))
    return written


def _with_calls_as_text(message: Message) -> Message:
    message = message.copy()
    functions = [call["function"] for call in message.pop("tool_calls", [])]
    calls = [_call(exact_json.dumps(each["name"]), exact_json.dumps(each["arguments"])) for each in functions]
    message["content"] = "\n".join(filter(None, [message["content"], *calls]))
    return message


def _instructions(tools: Sequence[dict[str, Any]]) -> str:
    listed = "\n".join(map(exact_json.dumps, tools))
    return (
        f"You can call these functions:\n<tools>\n{listed}\n</tools>\n\n"
        f"To call one, answer with its name and its arguments as JSON:\n{_call('<name>', '<arguments>')}"
    )


def _call(name: str, arguments: str) -> str:
    return OPEN_CALL + BEFORE_NAME + name + BEFORE_ARGUMENTS + arguments + AFTER_ARGUMENTS


@dataclass(slots=True)
class _Object:
    """Follows a JSON object to its closing brace."""

    depth: int = 0
    quoted: bool = False
    escaped: bool = False

    def end_in(self, text: str) -> int | None:
        for index, character in enumerate(text):
            if self.escaped:
                self.escaped = False
            elif character == "\\":
                self.escaped = True
            elif character == '"':
                self.quoted = not self.quoted
            elif not self.quoted and character in "{}":
                self.depth += 1 if character == "{" else -1
                if self.depth == 0:
                    return index + 1
        return None


class CallStream:
    """Parses the text of an answer's tool calls into OpenAI's deltas. A grammar has fixed each call's form."""

    def __init__(self) -> None:
        self._held = ""
        self._arguments: _Object | None = None
        self._calls = 0

    @property
    def has_whole_calls(self) -> bool:
        """Whether there are calls, and the last one was not cut off."""
        return self._calls > 0 and self._arguments is None and AFTER_ARGUMENTS.startswith(self._held.rstrip())

    def push(self, text: str) -> list[dict[str, Any]]:
        """Add text, and return a delta for each call that grew."""
        self._held += text
        deltas = []
        while self._held:
            delta: dict[str, Any] = {"function": {}}
            if self._arguments is None:
                if not (head := _HEAD.search(self._held)):
                    break
                self._calls += 1
                self._arguments, self._held = _Object(), self._held[head.end() :]
                delta = {
                    "id": f"call_{uuid.uuid4().hex}",
                    "type": "function",
                    "function": {"name": json.loads(head[1])},
                }
            end = self._arguments.end_in(self._held)
            delta["function"]["arguments"] = arguments = self._held[:end]
            self._held = self._held[len(arguments) :]
            if end:
                self._arguments = None
            deltas.append({"index": self._calls - 1} | delta)
        return deltas
