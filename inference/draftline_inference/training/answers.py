"""Generates the target's greedy answers to many prompts at once, with everything that a drafter learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from draftline_inference.engine.grammar import Grammar, GrammarError
from draftline_inference.engine.request import Logits, Request
from draftline_inference.networks.cache import KVCache, Span, bytes_a_token, pages_for
from draftline_inference.networks.target import Target

_CACHE_BYTES = 768 << 20  # or what the longest prompt needs
_PROMPT_TOKENS_A_PASS = 256


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tensor  # [prompt + answer]
    features: Tensor  # [prompt + answer - 1, taps, hidden]: the target never reads the last token
    states: Tensor  # [answer, hidden]: what the target's head chose each token of the answer from

    @property
    def answer_length(self) -> int:
        return len(self.states)

    @property
    def prompt_length(self) -> int:
        return len(self.tokens) - len(self.states)


@dataclass(slots=True)
class _Answer:
    tokens: list[int]
    last_length: int
    grammar: Grammar | None
    pages: range = range(0)
    features: list[Tensor] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)

    def as_example(self, taps: int) -> Example:
        features, self.features = torch.cat(self.features), []
        return Example(torch.tensor(self.tokens), torch.unflatten(features, 1, (taps, -1)), torch.stack(self.states))

    def choose(self, logits: Logits, end_tokens: frozenset[int]) -> bool:  # [vocabulary]
        """Adds a token, and says whether the answer goes on."""
        try:
            token = int((np.where(self.grammar.allowed(), logits, -np.inf) if self.grammar else logits).argmax())
        except GrammarError:  # a worker would end the request here too
            self.tokens.append(int(logits.argmax()))
            return False
        if self.grammar:
            self.grammar.consume(token)
        self.tokens.append(token)
        return token not in end_tokens and len(self.tokens) < self.last_length


@torch.no_grad()
def answer(
    target: Target, requests: Sequence[Request], taps: Sequence[int], end_tokens: frozenset[int]
) -> list[Example]:
    answers = [
        _Answer([*each.prompt], len(each.prompt) + (each.max_tokens or 1), each.grammar and each.grammar.copy())
        for each in requests
    ]
    needs = [pages_for(each.last_length) for each in answers]
    room = max(*needs, min(sum(needs), pages_for(_CACHE_BYTES // bytes_a_token(target.config, target.dtype))))
    cache, batch = target.new_cache(room), list[_Answer]()
    for each, need in sorted(zip(answers, needs, strict=True), key=lambda pair: pair[0].tokens):
        if batch and batch[-1].pages.stop + need > room:
            _answer_together(target, cache, batch, taps, end_tokens)
            batch = []
        first = batch[-1].pages.stop if batch else 0
        each.pages = range(first, first + need)
        batch.append(each)
    _answer_together(target, cache, batch, taps, end_tokens)
    return [each.as_example(len(taps)) for each in answers]


def _answer_together(
    target: Target, cache: KVCache, live: list[_Answer], taps: Sequence[int], end_tokens: frozenset[int]
) -> None:
    hidden = _read_prompts(target, cache, live, taps)
    while True:
        for each, state in zip(live, _compact(hidden), strict=True):
            each.states.append(state)
        logits = target.head(hidden).float().cpu().numpy()
        if not (live := [each for each, own in zip(live, logits, strict=True) if each.choose(own, end_tokens)]):
            return
        output = target.run([Span(each.tokens[-1:], len(each.tokens) - 1, each.pages) for each in live], cache, taps)
        for each, features in zip(live, _compact(output.features)[:, None], strict=True):
            each.features.append(features)
        hidden = output.hidden


def _read_prompts(target: Target, cache: KVCache, batch: Sequence[_Answer], taps: Sequence[int]) -> Tensor:
    """Prefill, and return each prompt's last hidden state. A prefix shared with the prompt before is copied."""
    hidden = []
    for before, each in zip([None, *batch], batch, strict=False):
        shared = 0
        if before:
            pairs = zip(before.tokens, each.tokens[:-1], strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            each.features.append(torch.cat(before.features)[:shared].clone())
            cache.copy(before.pages[: pages_for(shared)], each.pages[: pages_for(shared)])
        for at in range(shared, len(each.tokens), _PROMPT_TOKENS_A_PASS):
            output = target.run([Span(each.tokens[at : at + _PROMPT_TOKENS_A_PASS], at, each.pages)], cache, taps)
            each.features.append(_compact(output.features))
        hidden.append(output.hidden[-1])
    return torch.stack(hidden)


def _compact(values: Tensor) -> Tensor:
    return values.to("cpu", torch.bfloat16)
