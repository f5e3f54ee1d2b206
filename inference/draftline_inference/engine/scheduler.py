"""Which requests run in the next pass, and how many tokens each of them reads. No tensors."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from draftline_inference.engine.generation import Generation
from draftline_inference.networks.cache import whole_pages

# Prompt tokens in one pass. This bounds its memory, and how long a new prompt keeps running answers waiting.
PREFILL_TOKENS = 128


@dataclass(frozen=True, slots=True)
class Plan:
    reads: dict[Generation, int]
    evicted: list[Generation]  # they give up their caches, and read their tokens again when there is room


class Scheduler:
    def __init__(self, max_running: int, cache_tokens: int) -> None:
        self._max_running = max_running
        self._cache_tokens = cache_tokens
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []

    def add(self, generation: Generation) -> None:
        self.waiting.append(generation)

    def remove(self, generation: Generation) -> None:
        for queue in (self.running, self.waiting):
            if generation in queue:
                queue.remove(generation)

    def schedule(self) -> Plan:
        evicted = []
        # The oldest request is never evicted, so one always gets to its end.
        while len(self.running) > 1 and not self._fits(self.running):
            newest = self.running.pop()
            newest.read = 0
            self.waiting.appendleft(newest)
            evicted.append(newest)
        while self.waiting and len(self.running) < self._max_running:
            if self.running and not self._fits([*self.running, self.waiting[0]]):
                break
            self.running.append(self.waiting.popleft())
        return Plan(self._share_the_pass(), evicted)

    def _fits(self, generations: Iterable[Generation]) -> bool:
        return sum(whole_pages(len(each.tokens) + each.block_size) for each in generations) <= self._cache_tokens

    def _share_the_pass(self) -> dict[Generation, int]:
        reads = {generation: 1 for generation in self.running if generation.unread == 1}
        prompts = sorted((each for each in self.running if each.unread > 1), key=lambda each: each.unread)
        budget = PREFILL_TOKENS
        # Equal shares, shortest first: what a short prompt leaves goes to the longer ones, and none blocks another.
        for index, generation in enumerate(prompts):
            reads[generation] = min(generation.unread, max(1, budget // (len(prompts) - index)))
            budget -= reads[generation]
        return reads
