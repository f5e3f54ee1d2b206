"""The text of an answer's tool calls, read as it arrives into OpenAI's deltas. A grammar has fixed each call's form."""

import json
import re
import uuid
from dataclasses import dataclass
from typing import Any

from draftline_inference.worker.hermes import AFTER_ARGUMENTS, BEFORE_ARGUMENTS, BEFORE_NAME, OPEN

_HEAD = re.compile(re.escape(OPEN + BEFORE_NAME) + r'("(?:[^"\\]|\\.)*")' + re.escape(BEFORE_ARGUMENTS))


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
    def __init__(self) -> None:
        self._held = ""
        self._arguments: _Object | None = None
        self._calls = 0

    @property
    def has_whole_calls(self) -> bool:
        """There are calls, and the last one was not cut off."""
        return self._calls > 0 and self._arguments is None and AFTER_ARGUMENTS.startswith(self._held.rstrip())

    def push(self, text: str) -> list[dict[str, Any]]:
        """A delta for each call that grew."""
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
