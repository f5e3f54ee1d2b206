"""Keeps control tokens in users' text from acting as control tokens. The built-in engine uses this too.

Users' text is escaped before the chat template sees it, so any control token in the rendered prompt is the template's.
Those are then renamed, the escapes are undone, and a copy of the tokenizer that knows only the new names reads it all.
"""

import json
import re
import secrets
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

import tokenizers  # type: ignore[import-untyped, unused-ignore]

# Many tokenizers do not mark these as special, so that they show in an answer for its parser.
MARKUP = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
_BARS = ("<|", "\N{FULLWIDTH VERTICAL LINE}")

# An escape is this and a character's number. Digits pass unchanged through a template's filters.
_ESCAPE = f"9{secrets.randbelow(10**18):018}"
_ESCAPED = re.compile(_ESCAPE + r"(\d{7})")
_ALIAS = secrets.token_hex(12)


class ControlTokens:
    def __init__(self, tokenizer: tokenizers.Tokenizer, template: str) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder().values()
        names = {each.content for each in added if each.special or _is_markup(each.content, template)}
        # A normaliser such as NFKC can turn look-alike characters into a control token, after the text is escaped.
        self._has_normalised_tokens = bool(tokenizer.normalizer) and any(
            it.normalized and it.content in names for it in added
        )
        self._aliases = {name: name[0] + _ALIAS + name[1:] for name in names}
        self._whole = re.compile(_any_of(names) if names else "(?!)")
        # A template may trim two texts and join them, so one that ends in the start of a token is escaped too.
        self._start = re.compile(rf"(?={_any_of(names, cut_short=True)})(?s:.)" if names else "(?!)")

    def escape(self, value: Any) -> Any:
        """A copy of a JSON value, with the first character of each control token replaced."""
        return _each_string(value, lambda text: self._start.sub(lambda found: f"{_ESCAPE}{ord(found[0]):07}", text))

    def encode(self, rendered: str, add_special_tokens: bool = False) -> list[int]:
        """The tokens of a prompt that was rendered from escaped text."""
        tokenizer = self._tokenizer
        if self._has_normalised_tokens or has_escapes(rendered):
            tokenizer = self.renamed
            rendered = unescape(self._whole.sub(lambda found: self._aliases[found[0]], rendered))
        [encoding] = tokenizer.encode_batch_fast([rendered], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    @cached_property
    def renamed(self) -> tokenizers.Tokenizer:
        """A copy of the tokenizer with its control tokens renamed, and every id kept.

        The model's own vocabulary is renamed too, or letters could merge into one.
        """
        spec, aliases = json.loads(self._tokenizer.to_str()), self._aliases
        for token in spec["added_tokens"]:
            token["content"] = aliases.get(token["content"], token["content"])
        model = spec["model"]
        if model["type"] == "Unigram":
            model["vocab"] = [[aliases.get(piece, piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {aliases.get(piece, piece): token for piece, token in model["vocab"].items()}
            model["unk_token"] = aliases.get(model["unk_token"], model["unk_token"])
        if model["type"] == "BPE":
            model["merges"] = [pair for pair in model["merges"] if aliases.keys().isdisjoint([*pair, "".join(pair)])]
        return tokenizers.Tokenizer.from_str(json.dumps(spec | {"truncation": None, "padding": None}))


def has_escapes(text: str) -> bool:
    return _ESCAPE in text


def unescape(value: Any) -> Any:
    return _each_string(value, lambda text: _ESCAPED.sub(lambda found: chr(int(found[1])), text))


def _is_markup(name: str, template: str) -> bool:
    """Whether an added token is a control token. Others are ordinary text: words, runs of spaces, HTML tags."""
    is_tag = re.fullmatch(r"[<\[].+[>\]]", name) is not None
    return name in MARKUP or (is_tag and name in template) or any(bar in name for bar in _BARS)


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {_each_string(key, change): _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    return value


def _any_of(names: Collection[str], *, cut_short: bool = False) -> str:
    """A pattern for the longest of them. It is a trie, since a tokenizer may have a thousand that begin alike."""
    branches = []
    for first, alike in groupby(sorted(filter(None, names)), lambda name: name[0]):
        rest = _any_of([name[1:] for name in alike], cut_short=cut_short)
        branches.append(re.escape(first) + (rf"(?:{rest}|\s*\Z)" if cut_short else f"(?:{rest})"))
    return "|".join([*branches, ""] if "" in names else branches)
