"""Tokens to text, piece by piece, without splitting a character or showing any part of a stop string."""

import codecs
from collections.abc import Callable, Sequence

from draftline_inference.text.markup import PLAIN, Markup, Parts, Splitter

TokenBytes = Callable[[int], bytes]


class Detokenizer:
    """Decodes tokens' bytes one token at a time. A character comes out with its last byte."""

    def __init__(self, token_bytes: TokenBytes, before: Sequence[int] = ()) -> None:
        self._token_bytes = token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for token in before[-3:]:  # a prompt of token ids may end inside a character
            self.push(token)

    def push(self, token: int) -> str:
        return self._decoder.decode(self._token_bytes(token))


class _StopString:
    """Follows how much of one stop string the text ends with, by Knuth, Morris and Pratt's search.

    Its table grows only as far as the text has matched, so a character costs the same however long the string is.
    """

    def __init__(self, string: str) -> None:
        self.string = string
        self.matched = 0
        self._fallbacks = [-1]  # for each length, the next that could match a character that this one does not
        self._border = -1  # the length of the longest proper prefix that ends the part with fallbacks

    def end_in(self, text: str) -> int | None:
        """Read more text. Returns the place in it where the string first ends, if it does."""
        if self.matched or self.string[0] in text:
            for end, character in enumerate(text, 1):
                self.matched = self._after(self.matched, character)
                if self.matched == len(self.string):
                    return end
                if self.matched == len(self._fallbacks):
                    self._border = border = self._after(self._border, character)
                    is_alike = self.string[border] == self.string[self.matched]
                    self._fallbacks.append(self._fallbacks[border] if is_alike else border)
        return None

    def _after(self, matched: int, character: str) -> int:
        while matched >= 0 and self.string[matched] != character:
            matched = self._fallbacks[matched]
        return matched + 1


class TextStream:
    """Splits an answer into reasoning, content and calls as it arrives. Stop strings apply to the content alone."""

    def __init__(self, detokenizer: Detokenizer, stop: Sequence[str], markup: Markup = PLAIN) -> None:
        self._detokenizer = detokenizer
        self._splitter = Splitter(markup)
        self._stop = [_StopString(string) for string in stop if string]
        self._held = ""
        self.stopped: str | None = None  # the stop string that matched

    @property
    def reasoning_tokens(self) -> int:
        return self._splitter.reasoning_tokens

    def push(self, token: int) -> Parts:
        """Add a token, and return the text that is now safe to send."""
        return self._up_to_stop(self._splitter.push(self._detokenizer.push(token)), last=False)

    def finish(self, *, is_cut: bool = False) -> Parts:
        """Release the text that was held back for a tag or a stop string. Half a character is dropped."""
        return Parts() if self.stopped else self._up_to_stop(self._splitter.finish(is_cut=is_cut), last=True)

    def _up_to_stop(self, parts: Parts, *, last: bool) -> Parts:
        text = self._held + parts.content
        ends = [(len(self._held) + end, stop) for stop in self._stop if (end := stop.end_in(parts.content))]
        matches = [(end, end - len(stop.string)) for end, stop in ends]
        if matches:
            end, start = min(matches)
            self.stopped = text[start:end]
            return Parts(parts.reasoning, text[:start])
        if last or parts.calls:
            for stop in self._stop:
                stop.matched = 0
        safe = len(text) - max((stop.matched for stop in self._stop), default=0)
        self._held = text[safe:]
        return Parts(parts.reasoning, text[:safe], parts.calls)
