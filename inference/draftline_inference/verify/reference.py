"""The local copy of the model, in float32: what a prompt's tokens are, and what chances it gives to an answer's."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from draftline_inference.errors import InferenceError
from draftline_inference.model import NO_DRAFTER, load_model
from draftline_inference.networks.cache import Span, pages_for
from draftline_inference.verify.prompts import conversation
from draftline_inference.verify.uniformity import Vector
from draftline_inference.verify.vocabulary import Vocabulary

_CONTEXT_TOKENS = 512  # a prompt and its answer


class Reference:
    def __init__(self, source: str, device: str = "auto") -> None:
        self._model = model = load_model(source, NO_DRAFTER, device, "float32", _CONTEXT_TOKENS)
        self._pages = list(range(pages_for(_CONTEXT_TOKENS)))
        self._store = model.target.new_store(len(self._pages))
        self.vocabulary = Vocabulary(model)
        self.template = template = model.tokenizer.template
        # Hosts return thinking apart from the text, and often without its logprobs.
        self.template_switches = {template.thinking_switch: False} if template and template.thinking_switch else {}

    def encode(self, prompt: str) -> list[int]:
        tokenizer = self._model.tokenizer
        if self.template is None:
            return tokenizer.encode(f"{prompt}\n\n")
        return tokenizer.encode_chat(conversation(prompt), **self.template_switches)

    def chances(self, prompt: Sequence[int], answer: Sequence[int]) -> Iterator[Vector]:  # each [vocabulary]
        """At each position of the answer, among the scored tokens."""
        if not answer:
            return
        if len(prompt) + len(answer) > self._model.context_length:
            raise InferenceError("A prompt and its answer do not fit the reference's context. Choose another model.")
        target = self._model.target
        with torch.inference_mode():
            hidden = target.read([Span([*prompt, *answer[:-1]], 0, self._pages)], self._store).hidden
            logits = target.head(hidden[len(prompt) - 1 :]).float().cpu().numpy()
        if not np.isfinite(logits).all():
            raise InferenceError("The reference's logits are not finite. Download or copy it again.")
        for row in logits:
            kept = np.where(self.vocabulary.scored, row.astype(np.float64), -np.inf)
            weights = np.exp(kept - kept.max())
            yield weights / weights.sum()
