"""What changes the target's logits before a token is chosen: bias, penalties, a grammar and a thinking budget."""

from collections.abc import Iterator, Sequence

import numpy as np

from draftline_inference.engine.request import Logits, Request
from draftline_inference.engine.thinking_budget import ThinkingBudget

_LARGEST_LOGIT = 1e30  # an extreme repetition penalty must not overflow float32


def is_steered(request: Request) -> bool:
    return bool(request.sampling.logit_bias or request.sampling.penalised or request.grammar or request.thinking_budget)


class Steering:
    """One answer's state. It takes only accepted tokens, so a rejected draft leaves nothing to undo."""

    def __init__(self, request: Request, vocab_size: int, budget: ThinkingBudget | None = None) -> None:
        self._budget = budget
        self._sampling = sampling = request.sampling
        self._biased = np.array(list(sampling.logit_bias), np.int64)
        self._biases = np.array(list(sampling.logit_bias.values()), np.float32)
        self._grammar = request.grammar.copy() if request.grammar else None
        self._counts = np.zeros(vocab_size, np.int32)  # in the answer
        self._seen = np.zeros(vocab_size, np.bool_)  # in the prompt or the answer
        self._seen[request.prompt] = True

    def along(self, drafts: Sequence[int], logits: Logits) -> Iterator[Logits]:  # [drafts + 1, vocabulary]
        """Each position's logits. To ask for the next position is to say that the draft before it was accepted."""
        yield self._steer(logits[0])
        for draft, row in zip(drafts, logits[1:], strict=True):
            self.take(draft)
            yield self._steer(row)

    def forced(self) -> list[int]:
        return self._grammar.forced() if self._grammar else []

    def take(self, token: int) -> None:
        self._counts[token] += 1
        self._seen[token] = True
        if self._grammar:
            self._grammar.take(token)
        if self._budget:
            self._budget.take(token)

    def _steer(self, raw: Logits) -> Logits:  # [vocabulary]
        logits = raw.copy()  # logprobs are read from the raw ones
        logits[self._biased] += self._biases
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
