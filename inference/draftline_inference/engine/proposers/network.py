"""Drafts from the DFlash2 network, with its context for each request."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from draftline_inference.engine.draft_length import DraftBudget, DraftHistory
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.proposers.proposer import Offer
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for
from draftline_inference.networks.drafting import Drafter, ExtraTokens, PendingFeatures

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _State:
    extra_tokens: ExtraTokens
    history: DraftHistory = field(default_factory=DraftHistory)
    pending: list[Tensor] = field(default_factory=list)  # the features of the last computed tokens
    pending_tokens: int = 0
    confidence: Sequence[float] = ()  # of its last offer
    verified: tuple[int, float] | None = None  # how much of that is in this pass, and its cost in tokens


class NetworkProposer:
    """Drafts a block for each request in one pass of the drafter. If it `adapts`, it rests where it does not pay."""

    def __init__(self, drafter: Drafter, page_count: int, max_running: int, *, adapts: bool) -> None:
        self._drafter, self._adapts = drafter, adapts
        # A block may run past the end of its answer, and so of its pages. Each in a pass has spare ones of its own.
        spare = pages_for(drafter.config.dflash.block_size)
        self._spares = [range(page_count + n * spare, page_count + (n + 1) * spare) for n in range(max_running)]
        self._cache = drafter.new_cache(self._spares[-1].stop)
        self._budget = DraftBudget()
        self._states: dict[Generation, _State] = {}

    def forget(self, generation: Generation) -> None:
        self._states.pop(generation, None)

    def context_tokens(self, generation: Generation) -> int:
        state = self._states.get(generation)
        return generation.computed - (state.pending_tokens if state else 0)

    def offers(self, generations: Sequence[Generation]) -> dict[Generation, Offer]:
        self._budget.accrue(len(generations))
        if not (asked := {each: count for each in generations if (count := self._drafts_to_ask(each))}):
            return {}
        self._flush(list(asked))
        anchors = [Span(it.tokens[-1:], it.computed, [*it.pages, *self._spares[n]]) for n, it in enumerate(asked)]
        states, offers = [self._state(each) for each in asked], {}
        for each, state in zip(asked, states, strict=True):
            state.extra_tokens.follow(each.tokens)
        lattices = self._drafter.propose(anchors, [*asked.values()], [it.extra_tokens for it in states], self._cache)
        for each, state, lattice in zip(asked, states, lattices, strict=True):
            state.confidence = lattice.confidence()[: each.drafts_wanted]
            draft = partial(each.sampler.draft, lattice, each.generated)
            offers[each] = Offer(state.history.survival(state.confidence), draft)
        return offers

    def _drafts_to_ask(self, generation: Generation) -> int:
        if not self._adapts or generation.is_relaxed:
            return generation.block_size - 1
        history = self._state(generation).history
        return min(generation.block_size - 1, history.block_drafts) if history.should_draft(self._budget) else 0

    def note_choice(self, generation: Generation, length: int, cost_in_tokens: float) -> None:
        """Note how much of an offer this pass verifies, which is none if another proposer's was better."""
        state = self._state(generation)
        state.verified = length, cost_in_tokens
        state.history.resize(length)

    def record_pass(self, generation: Generation, features: Tensor, kept_drafts: int) -> None:
        """Queue a pass's features, [tokens, taps * hidden], to encode later, so a pass with no drafts costs nothing."""
        state = self._state(generation)
        state.pending.append(features)
        state.pending_tokens += len(features)
        if state.verified:
            (length, cost_in_tokens), state.verified = state.verified, None
            kept = min(kept_drafts, length)
            self._budget.settle(kept - cost_in_tokens, was_first_try=not state.history.has_tried)
            state.history.update(state.confidence[:length], kept, cost_in_tokens)

    def flush_full_pages(self) -> None:
        """Bring the drafter's context up to the last full page, since only then can that page be shared."""
        due = [each for each in self._states if self.context_tokens(each) // PAGE_TOKENS < each.computed // PAGE_TOKENS]
        try:
            self._flush(due)
        except Exception:  # their pages stay unshared, and if it fails again as they draft, only they fail
            logger.exception("The drafter could not catch up")

    def _flush(self, generations: Sequence[Generation]) -> None:
        if behind := {each: state for each in generations if (state := self._state(each)).pending}:
            pending = [
                PendingFeatures(torch.cat(own.pending), self.context_tokens(each), each.pages)
                for each, own in behind.items()
            ]
            self._drafter.extend_context(pending, self._cache)
            for state in behind.values():
                state.pending, state.pending_tokens = [], 0

    def _state(self, generation: Generation) -> _State:
        if generation not in self._states:
            self._states[generation] = _State(self._drafter.new_extra_tokens())
        return self._states[generation]
