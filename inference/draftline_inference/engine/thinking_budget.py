"""Ends a model's reasoning at its budget, by dictating the tag that closes it."""

from collections.abc import Sequence

from draftline_inference.engine.markup import Markup, Splitter, Thinking
from draftline_inference.engine.text import Detokenizer


class ThinkingBudget:
    def __init__(self, tokens: int, thinking: Thinking, detokenizer: Detokenizer, closing: Sequence[int]) -> None:
        self._budget = tokens
        self._splitter = Splitter(Markup(thinking))
        self._detokenizer = detokenizer
        self._closing = closing
        self._written = 0  # tokens of the closing tag

    def due(self) -> int | None:
        """The token that must come next, if any."""
        is_spent = self._splitter.thinking == "inside" and self._splitter.reasoning_tokens >= self._budget
        return self._closing[self._written] if is_spent else None

    def take(self, token: int) -> None:
        self._written = self._written + 1 if token == self.due() else 0
        self._splitter.push(self._detokenizer.push(token))
