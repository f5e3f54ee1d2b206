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


class TextStream:
    """Splits an answer into reasoning, content and calls as it arrives. Stop strings apply to the content alone."""

    def __init__(self, detokenizer: Detokenizer, stop: Sequence[str], markup: Markup = PLAIN) -> None:
        self._detokenizer = detokenizer
        self._splitter = Splitter(markup)
        self._stop = [string for string in stop if string]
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
        matches = [(start + len(string), start) for string in self._stop if (start := text.find(string)) >= 0]
        if matches:
            end, start = min(matches)
            self.stopped = text[start:end]
            return Parts(parts.reasoning, text[:start])
        maybe_stop = (at for at in range(len(text)) if any(string.startswith(text[at:]) for string in self._stop))
        safe = len(text) if last or parts.calls else next(maybe_stop, len(text))
        self._held = text[safe:]
        return Parts(parts.reasoning, text[:safe], parts.calls)
