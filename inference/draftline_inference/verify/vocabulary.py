"""From what a host says that it generated, back to the reference's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from draftline_inference.model import Model

_BROKEN = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True, slots=True)
class Recovered:
    tokens: list[int]
    is_retokenized: bool = False
    is_foreign: bool = False  # it held a token that the reference does not have


class Vocabulary:
    """`scored` marks the tokens that any host shows plainly: not ends of text, control tokens or parts of characters.

    To skip the others in an answer alone would bias the test. So they also leave the reference's distribution, and
    each position asks: given that the token is a scored one, is it the one that the model would draw?
    """

    def __init__(self, model: Model) -> None:
        size = model.target.config.vocab_size
        self._tokenizer = model.tokenizer
        self._bytes = [model.tokenizer.spelling(token) for token in range(size)]
        self._control = {token for token in model.tokenizer.hidden_tokens if token < size}
        # Where two are spelt alike, the earlier is a fallback for one byte, which the model does not use.
        self._tokens = {spelling: token for token, spelling in enumerate(self._bytes) if spelling}
        self.scored = np.zeros(size, bool)
        self.scored[[token for spelling, token in self._tokens.items() if _is_plain(spelling)]] = True
        self.scored[list(self._control)] = False

    def recover(self, text: str, pieces: Sequence[bytes] | None) -> Recovered:
        """It stops at a token that it cannot name, since the context of all later ones is then unknown."""
        tokens: list[int] = []
        unknown = None
        for piece in pieces or ():
            if piece not in self._tokens or _BROKEN.encode() in piece:
                unknown = piece
                break
            tokens.append(self._tokens[piece])
        spelt = b"".join(self._bytes[token] for token in tokens if token not in self._control)
        shown, whole = _comparable(spelt.decode(errors="ignore")), _comparable(text)
        if unknown is None and shown == whole:
            return Recovered(tokens)
        if unknown is not None and whole.startswith(shown):
            if not _is_plain(unknown) or shown == whole:  # part of a character, or an end of text spelt another way
                return Recovered(tokens)
            if whole.startswith(_comparable((spelt + unknown).decode(errors="ignore"))):
                return Recovered(tokens, is_foreign=True)
        # There are no logprobs, or they do not add up to the text: some hosts leave out those of accepted drafts.
        return Recovered(self._tokenizer.encode(text.partition(_BROKEN)[0], add_special_tokens=False), True)


def _is_plain(spelling: bytes) -> bool:
    # OpenAI's completions write part of a character as `bytes:\xe2`.
    return bool(spelling) and _BROKEN not in spelling.decode(errors="replace") and not spelling.startswith(b"bytes:")


def _comparable(text: str) -> str:
    return text.replace(_BROKEN, "").strip()
