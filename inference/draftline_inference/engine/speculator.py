"""Chooses each step's drafts: for each answer, the proposer and the length that are expected to pay best."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor

from draftline_inference.engine.draft_length import BatchShape, PassCosts, choose_lengths, drafting_seconds
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.pacing import SHARE_PASSES
from draftline_inference.engine.proposers.copying import MOST_COPIED, CopyProposer
from draftline_inference.engine.proposers.network import NetworkProposer
from draftline_inference.engine.proposers.proposer import Offer, Proposer
from draftline_inference.engine.request import Request
from draftline_inference.engine.sampling import Draft
from draftline_inference.networks.drafting import Drafter

# Where this many of a copy's first four tokens should be accepted, the network seldom gains what its pass costs.
_GOOD_COPY = 2.0
_LEAST_SURVIVAL = 0.3  # about what a draft needs to be worth its row
_LEAST_SHARED_DRAFTS = 3


class Speculator:
    """With `costs` it copies too, and drafts only as far as saves time. Without, it takes the network's whole block."""

    def __init__(self, drafter: Drafter | None, page_count: int, max_running: int, costs: PassCosts | None) -> None:
        self._costs = costs
        self._taps = drafter.config.dflash.target_layer_ids if drafter else ()
        self._network = NetworkProposer(drafter, page_count, max_running, adapts=bool(costs)) if drafter else None
        self._copying: Proposer = CopyProposer()

    def most_copied(self, request: Request) -> int:
        return MOST_COPIED if self._costs and request.speculate and not request.sampling.relaxed_top_k else 0

    def taps(self, generations: Iterable[Generation]) -> Sequence[int]:
        """The target's layers whose features this pass must return."""
        return self._taps if any(each.block_size > 1 for each in generations) else ()

    def draft(self, scheduled: Mapping[Generation, int]) -> dict[Generation, Draft]:
        ready = [each for each in scheduled if each.drafts_wanted]
        is_shared = len({each.caller for each in scheduled}) > 1
        most = {it: _share_of(it, self._costs) if self._costs and is_shared else it.drafts_wanted for it in ready}
        drafts = {it: draft for it in ready if (draft := it.sampler.forced_draft(most[it])).tokens}
        free = [each for each in ready if each not in drafts]
        paced = [each for each in free if self._costs and not each.is_relaxed]
        copies = {each: Offer(it.survival[: most[each]], it.draft) for each, it in self._copying.offers(paced).items()}
        doubtful = [each for each in free if each not in copies or sum(copies[each].survival[:4]) < _GOOD_COPY]
        blocks = self._network.offers(doubtful) if self._network else {}
        drafts |= {each: offer.draft(len(offer.survival)) for each, offer in blocks.items() if each not in paced}
        blocks = {each: offer for each, offer in blocks.items() if each in paced}
        return drafts | self._choose(copies, blocks, scheduled, self._costs) if self._costs else drafts

    def _choose(
        self,
        copies: dict[Generation, Offer],
        blocks: dict[Generation, Offer],
        scheduled: Mapping[Generation, int],
        costs: PassCosts,
    ) -> dict[Generation, Draft]:
        offers = copies | {it: max(block, copies.get(it, block), key=_worth) for it, block in blocks.items()}
        if not offers:
            return {}
        positions = sum(count * each.computed for each, count in scheduled.items())
        answers = sum(count == each.uncomputed for each, count in scheduled.items())
        batch = BatchShape(sum(scheduled.values()), positions, answers)
        drafting = drafting_seconds([len(each.survival) for each in blocks.values()], costs)
        survivals = {each: offer.survival for each, offer in offers.items()}
        shares = choose_lengths(survivals, {each: each.computed for each in offers}, batch, costs, drafting)
        if self._network and blocks:
            a_block = drafting / len(blocks) * answers / costs.of_pass(batch.rows, positions)
            for each, block in blocks.items():
                length, cost_in_tokens = shares[each] if offers[each] is block else (0, 0)
                self._network.note_choice(each, length, a_block + cost_in_tokens)
        return {each: offers[each].draft(length) for each, (length, _) in shares.items()}

    def record_pass(self, generation: Generation, features: Tensor, kept_drafts: int) -> None:
        if self._network and generation.block_size > 1:
            self._network.record_pass(generation, features, kept_drafts)

    def shareable_tokens(self, generations: Iterable[Generation]) -> dict[Generation, int]:
        """How many of each one's tokens are in every cache, and so may serve another request."""
        if self._network:
            self._network.flush_full_pages()
        return {each: self._network.context_tokens(each) if self._network else each.computed for each in generations}

    def note_eviction(self, generation: Generation) -> None:
        """Forget what lay in its pages. Its matches lie in none, and would take long to find again."""
        if self._network:
            self._network.forget(generation)

    def forget(self, generation: Generation) -> None:
        self._copying.forget(generation)
        self.note_eviction(generation)


def _worth(offer: Offer) -> float:
    return sum(max(0, each - _LEAST_SURVIVAL) for each in offer.survival)


def _share_of(generation: Generation, costs: PassCosts) -> int:
    """The longest copied or forced draft beside another caller: as many tokens as fit in a caller's share of a step."""
    a_token = costs.row + costs.position * generation.computed + generation.sampling_seconds_a_token
    fitting = int(SHARE_PASSES * costs.of_pass(1, 0) / a_token) if a_token else MOST_COPIED
    return min(generation.drafts_wanted, max(_LEAST_SHARED_DRAFTS, fitting))
