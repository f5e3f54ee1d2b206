"""Which requests run in the next pass, and how many tokens each of them computes. No tensors."""

from collections import deque
from dataclasses import dataclass

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.pages import PageAllocator
from draftline_inference.networks.cache import PAGE_TOKENS, pages_for

# Prompt tokens in one pass. This bounds its memory, and how long a new prompt keeps running answers waiting.
PREFILL_TOKENS = 128


@dataclass(frozen=True, slots=True)
class Schedule:
    scheduled: dict[Generation, int]
    evicted: list[Generation]  # they give up their pages, and later read again whatever has been overwritten


class Scheduler:
    """Schedules requests, first come, first served.

    No request is longer than the cache, so the oldest is never evicted and always ends.
    """

    def __init__(self, max_running: int, page_count: int) -> None:
        self.max_running = max_running
        self.pages = PageAllocator(page_count)
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []

    @property
    def cache_usage(self) -> float:
        """The share of the cache that running requests have claimed, from 0 to 1."""
        return 1 - self.pages.available / self.pages.count

    def add(self, generation: Generation) -> None:
        self.waiting.append(generation)

    def remove(self, generation: Generation) -> None:
        for queue in (self.running, self.waiting):
            if generation in queue:
                queue.remove(generation)
        self._release(generation)

    def schedule(self) -> Schedule:
        evicted = []
        while sum(map(_pages_lacking, self.running)) > self.pages.available:
            evicted.append(newest := self.running.pop())
            self._release(newest)
            self.waiting.appendleft(newest)
        for generation in self.running:
            self._grow(generation)
        while self.waiting and len(self.running) < self.max_running and not evicted and self._admit(self.waiting[0]):
            self.running.append(self.waiting.popleft())
        return Schedule(self._split_token_budget(), evicted)

    def publish(self, generation: Generation, whole_tokens: int) -> None:
        """Offer the pages of its first `whole_tokens` for reuse. Both networks' caches hold them."""
        for index in range(generation.published, whole_tokens // PAGE_TOKENS):
            self.pages.publish(generation.pages[index], generation.digests[index])
            generation.published = index + 1

    def _admit(self, generation: Generation) -> bool:
        cached = self.pages.match_prefix(generation.digests[: generation.skippable // PAGE_TOKENS])
        if _pages_lacking(generation) - len(cached) > self.pages.available_after_sharing(cached):
            return False
        self.pages.share(cached)
        generation.pages, generation.published, generation.computed = cached, len(cached), len(cached) * PAGE_TOKENS
        if generation.cached_tokens is None:
            generation.cached_tokens = generation.computed
        self._grow(generation)
        return True

    def _grow(self, generation: Generation) -> None:
        generation.pages += [self.pages.allocate() for _ in range(_pages_lacking(generation))]

    def _release(self, generation: Generation) -> None:
        self.pages.release(generation.pages)
        generation.pages, generation.computed = [], 0

    def _split_token_budget(self) -> dict[Generation, int]:
        scheduled = {generation: 1 for generation in self.running if generation.uncomputed == 1}
        prompts = sorted((each for each in self.running if each.uncomputed > 1), key=lambda each: each.uncomputed)
        budget = PREFILL_TOKENS
        # Equal shares, shortest first: what a short prompt leaves goes to the longer ones, and none blocks another.
        for index, generation in enumerate(prompts):
            scheduled[generation] = min(generation.uncomputed, max(1, budget // (len(prompts) - index)))
            budget -= scheduled[generation]
        return scheduled


def _pages_lacking(generation: Generation) -> int:
    return max(0, pages_for(generation.max_positions) - len(generation.pages))
