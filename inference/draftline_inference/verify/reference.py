"""The local copy of the model, in float32, and the mapping from a host's text back to its tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.model import NO_DRAFTER, LoadedModel, load_model
from draftline_inference.networks.cache import Span, pages_for
from draftline_inference.verify.prompts import conversation
from draftline_inference.verify.uniformity import Vector

_BROKEN = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 512  # a prompt and its answer


@dataclass(frozen=True, slots=True)
class Recovered:
    tokens: list[int]
    is_retokenized: bool = False
    is_foreign: bool = False  # it held a token that the reference does not have


class Vocabulary:
    """Maps a host's text back to the reference's tokens, and marks which tokens are scored.

    `scored` marks those that any host shows plainly: not ends of text, control tokens or parts of characters. To skip
    the others in an answer alone would bias the test. So they also leave the reference's distribution, and each
    position asks: given that the token is a scored one, is it the one that the model would draw?
    """

    def __init__(self, model: LoadedModel) -> None:
        size = model.target.config.vocab_size
        self._tokenizer = model.tokenizer
        self._bytes = [model.tokenizer.token_bytes(token) for token in range(size)]
        self._control = {token for token in model.tokenizer.hidden_tokens if token < size}
        # Where two are spelt alike, the earlier is a fallback for one byte, which the model does not use.
        self._tokens = {spelling: token for token, spelling in enumerate(self._bytes) if spelling}
        self.scored = np.zeros(size, bool)
        self.scored[[token for spelling, token in self._tokens.items() if _is_plain(spelling)]] = True
        self.scored[list(self._control)] = False

    def recover(self, text: str, pieces: Sequence[bytes] | None) -> Recovered:
        """The tokens of a host's answer, up to one that cannot be named: the context of later ones is then unknown."""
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


class Reference:
    def __init__(self, source: str, device: str = "auto") -> None:
        self._model = model = load_model(source, NO_DRAFTER, device, "float32", _CONTEXT_TOKENS)
        self._pages = list(range(pages_for(_CONTEXT_TOKENS)))
        self._cache = model.target.new_cache(len(self._pages))
        self.vocabulary = Vocabulary(model)
        self.template = template = model.tokenizer.template
        # Hosts return thinking apart from the text, and often without its logprobs.
        self.template_switches = {template.thinking_switch: False} if template and template.thinking_switch else {}

    def encode(self, prompt: str) -> list[int]:
        tokenizer = self._model.tokenizer
        if self.template is None:
            return tokenizer.encode(f"{prompt}\n\n")
        return tokenizer.encode_chat(conversation(prompt), **self.template_switches)

    def probabilities(self, prompt: Sequence[int], answer: Sequence[int]) -> Iterator[Vector]:  # each [vocabulary]
        """The distribution at each position of the answer, over the scored tokens."""
        if not answer:
            return
        if len(prompt) + len(answer) > self._model.context_length:
            raise InferenceError("A prompt and its answer do not fit the reference's context. Choose another model.")
        target = self._model.target
        with torch.inference_mode():
            hidden = target.run([Span([*prompt, *answer[:-1]], 0, self._pages)], self._cache).hidden
            logits = target.head(hidden[len(prompt) - 1 :]).float().cpu().numpy()
        if not np.isfinite(logits).all():
            raise InferenceError("The reference's logits are not finite. Download or copy it again.")
        for row in logits:
            kept = np.where(self.vocabulary.scored, row.astype(np.float64), -np.inf)
            weights = np.exp(kept - kept.max())
            yield weights / weights.sum()
