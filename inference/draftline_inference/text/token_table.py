"""Each token's bytes, in the table that llguidance matches grammars against."""

import json
import re
from typing import Any

import tokenizers  # type: ignore[import-untyped, unused-ignore]
from llguidance import LLTokenizer, TokenizerWrapper

from draftline_inference.text.tokenizer import Tokenizer

_BROKEN_CHARACTERS = re.compile("([\udc80-\udcff]+)")


def build_token_table(tokenizer: Tokenizer, vocab_size: int) -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Table(tokenizer, vocab_size)), eos_token=sorted(tokenizer.end_tokens) or None)


class _Table:
    """A tokenizer in the form that `TokenizerWrapper` reads."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        self.tokens = [tokenizer.token_bytes(token) for token in range(vocab_size)]
        self.special_token_ids = sorted(token for token in tokenizer.hidden_tokens if token < vocab_size)
        self.eos_token_id, self.bos_token_id = min(tokenizer.end_tokens or self.special_token_ids or [0]), None
        # Where two are spelt alike, the earlier is a fallback for one byte.
        self._by_text = {text: token for token, text in enumerate(self.tokens) if token not in tokenizer.hidden_tokens}
        self._longest = max(map(len, self._by_text))
        self._hidden = tokenizer.hidden_tokens
        spec = json.loads(tokenizer.as_json())
        spec |= {step: _without_prefix(spec[step]) for step in ("normalizer", "pre_tokenizer")}
        for added in spec["added_tokens"]:
            added["special"] = added["id"] in self._hidden
        self._encoder = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._encoder.encode_special_tokens = True  # a schema that spells a control token means those letters

    def __call__(self, text: bytes) -> list[int]:
        """Encode exactly these bytes, as in the middle of an answer, with the usual tokens wherever those fit."""
        tokens: list[int] = []
        for index, part in enumerate(_BROKEN_CHARACTERS.split(text.decode(errors="surrogateescape"))):
            wanted = part.encode(errors="surrogateescape")
            # Unlike encode, the batch call lets other threads run meanwhile.
            usual = [] if index % 2 else self._encoder.encode_batch_fast([part], add_special_tokens=False)[0].ids
            is_exact = self._hidden.isdisjoint(usual) and b"".join(self.tokens[token] for token in usual) == wanted
            tokens += usual if is_exact else self._longest_first(wanted)
        return tokens

    def _longest_first(self, text: bytes) -> list[int]:
        tokens, at = [], 0
        while piece := next(
            (text[at : at + size] for size in range(self._longest, 0, -1) if text[at : at + size] in self._by_text), b""
        ):
            tokens.append(self._by_text[piece])
            at += len(piece)
        return tokens


def _without_prefix(step: Any) -> Any:
    """A copy of a normalizer's or pre-tokenizer's JSON, changed to put no space before a text."""
    if isinstance(step, list):
        return [_without_prefix(each) for each in step]
    if not isinstance(step, dict):
        return step
    if step.get("type") == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    off = {"add_prefix_space": False, "prepend_scheme": "never"}
    return {name: off[name] if name in off else _without_prefix(value) for name, value in step.items()}
