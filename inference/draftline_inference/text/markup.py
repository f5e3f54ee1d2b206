"""Splits an answer at its tags, as it arrives: first any reasoning, then content, then any tool calls."""

from dataclasses import dataclass
from typing import Literal

OPEN_THOUGHT, CLOSE_THOUGHT, OPEN_CALL = "<think>", "</think>", "<tool_call>"

# Where a prompt leaves the model: it cannot reason, it may open a thought itself, or it is inside one.
Thinking = Literal["no", "may", "inside"]


@dataclass(frozen=True, slots=True)
class Markup:
    thinking: Thinking = "no"
    # In JSON content the call's tag is only text, so there a call comes instead of content or not at all.
    calls: Literal["no", "instead", "after"] = "no"


PLAIN = Markup()


@dataclass(frozen=True, slots=True)
class Parts:
    reasoning: str = ""
    content: str = ""
    calls: str = ""  # as the model wrote them, from the first one's tag on

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(self.reasoning + other.reasoning, self.content + other.content, self.calls + other.calls)


class Splitter:
    """Splits text at the tags for reasoning and tool calls. White space beside a tag belongs to the tag."""

    def __init__(self, markup: Markup) -> None:
        self.thinking = markup.thinking
        self.reasoning_tokens = 0
        self._calls = markup.calls
        self._is_calling = False
        self._follows_tag = markup.thinking == "inside"
        self._held = ""

    def push(self, text: str) -> Parts:
        """Add one token's text, and return the parts that are now certain."""
        was_inside = self.thinking == "inside"
        self._held += text
        if self.thinking == "may":
            self._open_thought()
        reasoning = self._reasoning() if self.thinking == "inside" else ""
        self.reasoning_tokens += was_inside and self.thinking == "inside"
        return Parts(reasoning) + self._answer() if self.thinking == "no" else Parts(reasoning)

    def finish(self, *, is_cut: bool) -> Parts:
        """Release what is held. A tag that the token limit cut short is dropped; a lone `<` in free text is kept."""
        held, self._held = self._held, ""
        if is_cut and held.strip() and (held.strip() != "<" or self._calls == "instead"):
            return Parts()
        return Parts(reasoning=held) if self.thinking == "inside" else Parts(content=held)

    def _open_thought(self) -> None:
        text = self._held.lstrip()
        if text.startswith(OPEN_THOUGHT):
            self.thinking, self._held, self._follows_tag = "inside", text.removeprefix(OPEN_THOUGHT), True
        elif not OPEN_THOUGHT.startswith(text):
            self.thinking = "no"

    def _reasoning(self) -> str:
        text, is_closed = self._before(CLOSE_THOUGHT)
        if is_closed:
            self.thinking, self._held, self._follows_tag = "no", self._held.removeprefix(CLOSE_THOUGHT), True
        return text

    def _answer(self) -> Parts:
        content = ""
        if self._calls == "instead" and not OPEN_CALL.startswith(self._held.lstrip()[: len(OPEN_CALL)]):
            self._calls = "no"
        if not self._is_calling:
            content, self._is_calling = self._before(None if self._calls == "no" else OPEN_CALL)
        if not self._is_calling:
            return Parts(content=content)
        calls, self._held, self._calls = self._held, "", "after"
        return Parts(content=content, calls=calls)

    def _before(self, tag: str | None) -> tuple[str, bool]:
        """Takes the text that is surely before the tag, and says whether the tag has come."""
        text = self._held.lstrip() if self._follows_tag else self._held
        self._follows_tag &= not text
        if tag is None:
            self._held = ""
            return text, False
        if (start := text.find(tag)) >= 0:
            self._held = text[start:]
            return text[:start].rstrip(), True
        partial = next(tag[:size] for size in reversed(range(len(tag))) if text.endswith(tag[:size]))
        safe = text.removesuffix(partial).rstrip()
        self._held = text[len(safe) :]
        return safe, False
