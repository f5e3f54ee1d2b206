"""The drafter's side of each step: its context for each request, and the drafts that go into the pass."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from draftline_inference.engine.draft_length import BatchShape, DraftBudget, DraftHistory, PassCosts, choose_lengths
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.sampling import Draft
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for
from draftline_inference.networks.drafting import Drafter, ExtraTokens, PendingFeatures

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _DraftState:
    extra_tokens: ExtraTokens
    history: DraftHistory = field(default_factory=DraftHistory)
    pending: list[Tensor] = field(default_factory=list)  # the features of the last computed tokens
    pending_tokens: int = 0
    confidence: Sequence[float] | None = None  # of the drafts in this pass
    cost_in_tokens: float = 0


class Speculator:
    """Makes each step's drafts. With `costs` it drafts only as far as saves time; without, a whole block."""

    def __init__(self, drafter: Drafter, page_count: int, max_running: int, costs: PassCosts | None) -> None:
        self._drafter, self._costs = drafter, costs
        # A block may run past the end of its answer, and so of its pages. Each in a pass has spare ones of its own.
        spare = pages_for(drafter.config.dflash.block_size)
        self._spares = [range(page_count + n * spare, page_count + (n + 1) * spare) for n in range(max_running)]
        self._cache = drafter.new_cache(self._spares[-1].stop)
        self._budget = DraftBudget()
        self._states: dict[Generation, _DraftState] = {}

    def forget(self, generation: Generation) -> None:
        self._states.pop(generation, None)

    def context_tokens(self, generation: Generation) -> int:
        state = self._states.get(generation)
        return generation.computed - (state.pending_tokens if state else 0)

    def draft(self, scheduled: Mapping[Generation, int]) -> dict[Generation, Draft]:
        ready = [each for each in scheduled if each.drafts_wanted]
        forced = {each: draft for each in ready if (draft := each.sampler.forced_draft(each.drafts_wanted)).tokens}
        self._budget.accrue(len(ready))
        drafting = [each for each in ready if each not in forced and self._should_draft(each)]
        return forced | self._propose(drafting, scheduled) if drafting else forced

    def _should_draft(self, generation: Generation) -> bool:
        is_relaxed = bool(generation.request.sampling.relaxed_top_k)
        return is_relaxed or self._state(generation).history.should_draft(self._budget)

    def _propose(self, drafting: Sequence[Generation], scheduled: Mapping[Generation, int]) -> dict[Generation, Draft]:
        self._flush(drafting)
        anchors = [
            Span(each.tokens[-1:], each.computed, [*each.pages, *self._spares[n]]) for n, each in enumerate(drafting)
        ]
        # Relaxed drafts are kept far more often than the drafter predicts, and their length would shape the text.
        paced = [each for each in drafting if not each.request.sampling.relaxed_top_k] if self._costs else []
        asked = [
            min(each.block_size - 1, self._state(each).history.block_drafts) if each in paced else each.block_size - 1
            for each in drafting
        ]
        extras = [self._state(each).extra_tokens for each in drafting]
        for each, extra in zip(drafting, extras, strict=True):
            extra.follow(each.tokens)
        lattices = dict(zip(drafting, self._drafter.propose(anchors, asked, extras, self._cache), strict=True))
        lengths = {each: each.drafts_wanted for each in drafting}
        if self._costs and paced:
            confidences = {each: lattices[each].confidence()[: lengths[each]] for each in paced}
            lengths |= self._choose_lengths(confidences, scheduled, self._costs)
        return {each: each.sampler.draft(lattices[each], each.generated, length) for each, length in lengths.items()}

    def record_pass(self, generation: Generation, features: Tensor, kept_drafts: int) -> None:
        """Queue a pass's features, [tokens, taps * hidden], to encode later, so a pass with no drafts costs nothing."""
        state = self._state(generation)
        state.pending.append(features)
        state.pending_tokens += len(features)
        if state.confidence is not None:
            self._budget.settle(kept_drafts - state.cost_in_tokens, was_first_try=not state.history.has_tried)
            state.history.update(state.confidence, kept_drafts, state.cost_in_tokens)
            state.confidence = None

    def flush_full_pages(self) -> None:
        """Bring the drafter's context up to the last full page, since only then can that page be shared."""
        due = [each for each in self._states if self.context_tokens(each) // PAGE_TOKENS < each.computed // PAGE_TOKENS]
        try:
            self._flush(due)
        except Exception:  # their pages stay unshared, and if it fails again as they draft, only they fail
            logger.exception("The drafter could not catch up")

    def _choose_lengths(
        self, confidences: Mapping[Generation, Sequence[float]], scheduled: Mapping[Generation, int], costs: PassCosts
    ) -> dict[Generation, int]:
        positions = sum(count * each.computed for each, count in scheduled.items())
        batch = BatchShape(
            sum(scheduled.values()), positions, sum(count == each.uncomputed for each, count in scheduled.items())
        )
        survivals = {each: self._state(each).history.survival(own) for each, own in confidences.items()}
        shares = choose_lengths(survivals, {each: each.computed for each in survivals}, batch, costs)
        for each, (length, cost_in_tokens) in shares.items():
            self._state(each).confidence, self._state(each).cost_in_tokens = confidences[each][:length], cost_in_tokens
            self._state(each).history.resize(length)
        return {each: length for each, (length, _) in shares.items()}

    def _flush(self, generations: Sequence[Generation]) -> None:
        if behind := {each: state for each in generations if (state := self._state(each)).pending}:
            pending = [
                PendingFeatures(torch.cat(own.pending), self.context_tokens(each), each.pages)
                for each, own in behind.items()
            ]
            self._drafter.extend_context(pending, self._cache)
            for state in behind.values():
                state.pending, state.pending_tokens = [], 0

    def _state(self, generation: Generation) -> _DraftState:
        if generation not in self._states:
            self._states[generation] = _DraftState(self._drafter.new_extra_tokens())
        return self._states[generation]
