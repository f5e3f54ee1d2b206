"""A model's text side: its tokenizer, its chat template and the tokens that end an answer."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn, TypedDict

import jinja2
import tokenizers  # type: ignore[import-untyped, unused-ignore]
from jinja2.sandbox import ImmutableSandboxedEnvironment

from draftline_inference.errors import InferenceError, first_line
from draftline_inference.networks.config import read_json


class Message(TypedDict):
    role: str
    content: str


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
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
        self._template = _read_template(folder, settings)
        self.end_tokens = self._read_end_tokens(folder)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        # Unlike encode, the batch call lets other threads run meanwhile, and keeps no offsets.
        [encoding] = self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def render_chat(self, messages: Sequence[Message]) -> str:
        """The text of a conversation, up to where the assistant's answer starts."""
        if self._template is None:
            raise InferenceError("This model has no chat template. Use a plain completion, or an instruct model.")
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, **self._special_tokens)
        except jinja2.TemplateError as error:
            raise InferenceError(f"The model's chat template refused these messages: {first_line(error)}.") from None

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(self.render_chat(messages), add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def spare_token(self) -> int:
        """A token that ordinary text does not use, to serve as a drafter's mask."""
        added = self._tokenizer.get_added_tokens_decoder()
        special = [token for token, entry in added.items() if entry.special and token not in self.end_tokens]
        return int(max(special, default=self._tokenizer.get_vocab_size() - 1))

    def _read_end_tokens(self, folder: Path) -> frozenset[int]:
        found = [self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))]
        for name in ("config.json", "generation_config.json"):
            stated = _read_optional(folder / name).get("eos_token_id")
            found += stated if isinstance(stated, list) else [stated]
        return frozenset(token for token in found if token is not None)


def _read_optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read_template(folder: Path, settings: dict[str, Any]) -> jinja2.Template | None:
    path = folder / "chat_template.jinja"
    source = path.read_text(encoding="utf-8") if path.exists() else settings.get("chat_template")
    if isinstance(source, list):
        source = next((entry["template"] for entry in source if entry["name"] == "default"), None)
    if source is None:
        return None
    # A template is code from a stranger, hence the sandbox. The rest is what transformers offers to templates.
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **({"ensure_ascii": False} | options))
    jinja.globals["raise_exception"] = _refuse
    jinja.globals["strftime_now"] = lambda pattern: datetime.now(UTC).strftime(pattern)
    try:
        return jinja.from_string(source)
    except jinja2.TemplateError as error:
        raise InferenceError(f"The chat template in {folder} is broken: {first_line(error)}. Correct it.") from None


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)
