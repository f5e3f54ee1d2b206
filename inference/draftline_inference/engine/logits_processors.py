"""Logits processors: bias, penalties, a grammar and a thinking budget, applied before a token is chosen."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.request import Logits, Request
from draftline_inference.text.markup import Markup, Splitter, Thinking
from draftline_inference.text.stream import Detokenizer


class ThinkingBudget:
    """Ends a model's reasoning at its budget, by forcing the tag that closes it."""

    def __init__(self, tokens: int, thinking: Thinking, detokenizer: Detokenizer, closing: Sequence[int]) -> None:
        self._budget = tokens
        self._splitter = Splitter(Markup(thinking))
        self._detokenizer = detokenizer
        self._closing = closing
        self._written = 0  # tokens of the closing tag

    def due(self) -> int | None:
        """The token that must come next, if any."""
        is_spent = self._splitter.thinking == "inside" and self._splitter.reasoning_tokens >= self._budget
        return self._closing[self._written] if is_spent else None

    def consume(self, token: int) -> None:
        self._written = self._written + 1 if token == self.due() else 0
        self._splitter.push(self._detokenizer.push(token))


_LARGEST_LOGIT = 1e30  # an extreme repetition penalty must not overflow float32


def needs_processing(request: Request) -> bool:
    return bool(request.sampling.logit_bias or request.sampling.penalised or request.grammar or request.thinking_budget)


class LogitsProcessors:
    """One answer's processors. They consume only accepted tokens, so a rejected draft leaves nothing to undo.

    Their state is made on first use, so an answer that waits in the queue takes neither time nor memory.
    """

    def __init__(self, request: Request, vocab_size: int, budget: ThinkingBudget | None = None) -> None:
        self._budget = budget
        self._request, self._sampling, self._vocab_size = request, request.sampling, vocab_size

    @cached_property
    def _grammar(self) -> Grammar | None:
        return self._request.grammar.copy() if self._request.grammar else None

    @cached_property
    def _biases(self) -> tuple[NDArray[np.int64], Logits]:
        biases = self._sampling.logit_bias
        return np.fromiter(biases, np.int64), np.fromiter(biases.values(), np.float32)

    @cached_property
    def _counts(self) -> NDArray[np.int32]:  # in the answer
        return np.zeros(self._vocab_size, np.int32)

    @cached_property
    def _seen(self) -> NDArray[np.bool_]:  # in the prompt or the answer
        seen = np.zeros(self._vocab_size, np.bool_)
        seen[np.asarray(self._request.prompt)] = True
        return seen

    def process(self, drafts: Sequence[int], logits: Logits) -> Iterator[Logits]:  # [drafts + 1, vocabulary]
        """Yield each position's processed logits. Asking for the next one accepts the draft before it."""
        yield self._apply(logits[0])
        for draft, row in zip(drafts, logits[1:], strict=True):
            self.consume(draft)
            yield self._apply(row)

    def forced(self) -> list[int]:
        return self._grammar.forced() if self._grammar else []

    def consume(self, token: int) -> None:
        self._counts[token] += 1
        self._seen[token] = True
        if self._grammar:
            self._grammar.consume(token)
        if self._budget:
            self._budget.consume(token)

    def _apply(self, raw: Logits) -> Logits:  # [vocabulary]
        logits = raw.copy()  # logprobs are read from the raw ones
        biased, biases = self._biases
        logits[biased] += biases
        if self._sampling.penalised:
            self._penalise(logits)
        if self._grammar:
            logits[~self._grammar.allowed()] = -np.inf
        # A grammar forbids the tag in the middle of a character, so there it waits for the character's end.
        if self._budget and (due := self._budget.due()) is not None and logits[due] > -np.inf:
            logits.fill(-np.inf)
            logits[due] = 0
        return logits

    def _penalise(self, logits: Logits) -> None:  # [vocabulary]
        sampling, seen = self._sampling, np.flatnonzero(self._seen)
        values, counts = logits[seen].astype(np.float64), self._counts[seen]
        with np.errstate(over="ignore"):
            values = np.where(values > 0, values / sampling.repetition_penalty, values * sampling.repetition_penalty)
        values -= sampling.frequency_penalty * counts + sampling.presence_penalty * (counts > 0)
        logits[seen] = values.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
