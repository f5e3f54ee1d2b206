"""A model's text side: its tokenizer, its chat template and the tokens that end an answer."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import tokenizers  # type: ignore[import-untyped, unused-ignore]

from draftline_inference.checkpoints.config import read_json
from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.text.chat_template import ChatTemplate, Message, read_chat_template
from draftline_inference.text.markup import CLOSE_THOUGHT, OPEN_THOUGHT
from draftline_inference.vllm_plugin.draftline_vllm.control_tokens import MARKUP, ControlTokens

# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted(set(range(0x100)).difference(_PRINTABLE)))
}
_FALLBACK_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self.folder, path = folder.resolve(), folder / "tokenizer.json"
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing more specific
            raise InferenceError(f"Cannot read {path}: {first_line(error)}. Download or copy it again.") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = _read_optional(folder / "tokenizer_config.json")
        self._special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "pad_token", "unk_token")
            if (token := settings.get(name))
        }
        self.template = read_chat_template(folder, settings, self._special_tokens)
        self.end_tokens = self._read_end_tokens(folder)
        self.control_tokens = ControlTokens(self._tokenizer, self.template.source if self.template else "")
        self._added = self._tokenizer.get_added_tokens_decoder()
        special = {token for token, entry in self._added.items() if entry.special and entry.content not in MARKUP}
        self.hidden_tokens = self.end_tokens | special  # an answer's text does not show these
        decoding = repr(self._tokenizer.decoder)
        self._is_byte_level, self._has_fallback = "ByteLevel" in decoding, "ByteFallback" in decoding

    @property
    def can_think(self) -> bool:
        in_template = self.template is not None and OPEN_THOUGHT in self.template.source
        return in_template or self._tokenizer.token_to_id(CLOSE_THOUGHT) is not None

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        # Unlike encode, the batch call lets other threads run meanwhile, and keeps no offsets.
        [encoding] = self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def require_template(self) -> ChatTemplate:
        if self.template is None:
            raise InferenceError("This model has no chat template. Use a plain completion, or an instruct model.")
        return self.template

    def encode_chat(self, messages: Sequence[Message], **variables: Any) -> list[int]:
        control = self.control_tokens
        return control.encode(self.require_template().render(control.escape(messages), **variables))

    def pieces_of(self, text: str, add_special_tokens: bool = True) -> list[str]:
        """The text, cut into one piece for each token of `encode`. A character goes with its last token."""
        encoding = self._tokenizer.encode(text, add_special_tokens=add_special_tokens)
        cuts, following = [], None  # from the end backwards; `following` is where the next token starts
        for (start, end), is_added in zip(encoding.offsets[::-1], encoding.special_tokens_mask[::-1], strict=True):
            cuts.append(len(text) if following is None else min(end, following, cuts[-1]))
            following = following if is_added else start
        return [text[start:end] for start, end in pairwise([0, *reversed(cuts)])]

    def token_bytes(self, token: int) -> bytes:
        """A token's bytes in the middle of a text. A model may have more rows than its tokenizer has tokens."""
        added = self._added.get(token)
        piece: str = added.content if added else self._tokenizer.id_to_token(token) or ""
        if not piece or (added and (added.special or self._is_byte_level)):
            return piece.encode()
        if self._is_byte_level:
            return bytes(map(_BYTE_OF.__getitem__, piece)) if _BYTE_OF.keys() >= set(piece) else piece.encode()
        if self._has_fallback and (byte := _FALLBACK_BYTE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        # A decoder may strip the space that starts a text, so the token is read where it comes second.
        once, twice = self.decode([token], False), self.decode([token, token], False)
        return twice[len(once) :].encode()

    def visible_bytes(self, token: int) -> bytes:
        """The bytes that a token adds to an answer: none for a control token."""
        return b"" if token in self.hidden_tokens else self.token_bytes(token)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=skip_special_tokens))

    def as_json(self) -> str:
        return str(self._tokenizer.to_str())

    def unused_token(self) -> int:
        """A token that ordinary text does not use, to serve as a drafter's mask."""
        special = [token for token, entry in self._added.items() if entry.special and token not in self.end_tokens]
        return int(max(special, default=self._tokenizer.get_vocab_size() - 1))

    def _read_end_tokens(self, folder: Path) -> frozenset[int]:
        found = [self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))]
        for name in ("config.json", "generation_config.json"):
            stated = _read_optional(folder / name).get("eos_token_id")
            found += stated if isinstance(stated, list) else [stated]
        return frozenset(token for token in found if token is not None)


def _read_optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}
