"""Which requests have a slot and pages of the cache, and so may run in the next pass. No tensors."""

from bisect import insort
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.pacing import Pacer
from draftline_inference.engine.pages import PageAllocator
from draftline_inference.networks.cache import PAGE_TOKENS, pages_for


@dataclass(frozen=True, slots=True)
class Schedule:
    scheduled: dict[Generation, int]
    evicted: list[Generation]  # they give up their pages, and later read again whatever has been overwritten
    is_interruptible: bool


class Scheduler:
    """Shares the slots and the cache between callers. Among those that run as many, the first to come is served.

    No request is longer than the cache, so the oldest is never evicted and always ends. Only one in the
    background can be kept from that, for as long as others need its room.
    """

    def __init__(self, max_running: int, page_count: int, prompt_tokens: int, costs: PassCosts | None = None) -> None:
        self.max_running = max_running
        self.pages = PageAllocator(page_count)
        self._new_pacer = partial(Pacer, costs, prompt_tokens)
        self.pacer = self._new_pacer()
        self.waiting: list[Generation] = []  # both in the order of arrival
        self.running: list[Generation] = []
        self._arrivals = count()

    @property
    def cache_usage(self) -> float:
        """The share of the cache that running requests have claimed, from 0 to 1."""
        return 1 - self.pages.available / self.pages.count

    def add(self, generation: Generation) -> None:
        generation.arrival = next(self._arrivals)
        self.waiting.append(generation)

    def remove(self, generation: Generation) -> None:
        for queue in (self.running, self.waiting):
            if generation in queue:
                queue.remove(generation)
        self._release(generation)
        if not (self.running or self.waiting):  # what a caller used of an idle engine is not held against it
            self.pacer = self._new_pacer()

    def schedule(self) -> Schedule:
        evicted: list[Generation] = []
        while sum(map(_pages_lacking, self.running)) > self.pages.available:
            held = _pages_by_caller(self.running)
            victims = [each for each in self.running if each.is_background][-1:]
            if all(each.is_background for each in self.running) or not victims:
                victims = self.running[1:]
            self._evict(max(victims, key=lambda each: (held[each.caller], each.arrival)), evicted)
        for generation in self.running:
            self._grow(generation)
        if not evicted:
            while self._admit_next(evicted):
                pass
        scheduled, is_interruptible = self.pacer.split(self.running)
        return Schedule(scheduled, evicted, is_interruptible)

    def publish(self, generation: Generation, whole_tokens: int) -> None:
        """Offer the pages of its first `whole_tokens` for reuse. Both networks' caches hold them."""
        for index in range(generation.published, whole_tokens // PAGE_TOKENS):
            self.pages.publish(generation.pages[index], generation.digests[index])
            generation.published = index + 1

    def _admit_next(self, evicted: list[Generation]) -> bool:
        slots, tries = Counter(each.caller for each in self.running), Counter[str]()
        waiting, blocked = self.waiting, list[Generation]()
        if len(self.running) >= self.max_running:
            most, has_background = max(slots.values()), any(each.is_background for each in self.running)
            waiting = [it for it in waiting if slots.get(it.caller, 0) + 1 < most or has_background > it.is_background]
        for generation in sorted(waiting, key=lambda each: (each.is_background, slots.get(each.caller, 0))):
            tries[generation.caller] += 1
            # A long queue must not slow every step.
            if tries[generation.caller] > self.max_running or generation.is_choosing or generation in evicted:
                continue
            if all(self._may_overtake(generation, each) for each in blocked):
                if self._admit(generation, evicted):
                    return True
                blocked.append(generation)
        return False

    def _may_overtake(self, generation: Generation, blocked: Generation) -> bool:
        """Whether it may start before one that waits for pages. Those that do must leave that one enough."""
        if generation.is_background > blocked.is_background:
            return False
        is_behind_its_own = any(it.caller == blocked.caller and it.arrival < blocked.arrival for it in self.running)
        if generation.arrival < blocked.arrival or (is_behind_its_own and generation.caller != blocked.caller):
            return True
        later = sum(len(each.pages) for each in self.running if each.arrival > blocked.arrival)
        return later + _pages_lacking(generation) + _pages_lacking(blocked) <= self.pages.count

    def _admit(self, generation: Generation, evicted: list[Generation]) -> bool:
        cached = self.pages.match_prefix(generation.digests[: generation.skippable // PAGE_TOKENS])
        if (victims := self._making_room_for(generation, cached)) is None:
            return False
        for victim in victims:
            self._evict(victim, evicted)
        self.pages.share(cached)
        generation.pages, generation.published, generation.computed = cached, len(cached), len(cached) * PAGE_TOKENS
        if generation.cached_tokens is None:
            generation.cached_tokens = generation.computed
        self._grow(generation)
        _move(generation, self.waiting, self.running)
        return True

    def _making_room_for(self, generation: Generation, cached: Sequence[int]) -> list[Generation] | None:
        """The requests to evict so that this one can start, or None if evicting all that may be would not do."""
        short = _pages_lacking(generation) - len(cached) - self.pages.available_after_sharing(cached)
        staying, victims, has_pages = list(self.running), list[Generation](), short <= 0
        while not (has_pages and len(staying) < self.max_running):
            if not (victim := _victim_for(generation, staying, has_pages)):
                return None
            _move(victim, staying, victims)
            freed = {page for each in victims for page in each.pages}.difference(cached, *(it.pages for it in staying))
            has_pages = short <= len(freed)
        return victims

    def _evict(self, generation: Generation, evicted: list[Generation]) -> None:
        self._release(generation)
        _move(generation, self.running, self.waiting)
        evicted.append(generation)

    def _grow(self, generation: Generation) -> None:
        generation.pages += [self.pages.allocate() for _ in range(_pages_lacking(generation))]

    def _release(self, generation: Generation) -> None:
        self.pages.release(generation.pages)
        generation.pages, generation.computed, generation.published = [], 0, 0


def _victim_for(generation: Generation, running: list[Generation], has_pages: bool) -> Generation | None:
    """The newest request of a caller that has more than this one's would. Each caller keeps its oldest.

    Those in the background go first, and never displace any other.
    """
    if background := [each for each in running if each.is_background]:
        if not generation.is_background:
            return background[-1]
        running = background
    elif generation.is_background:
        return None
    slots, held = Counter(each.caller for each in running), _pages_by_caller(running)
    own_slots, own_pages = slots[generation.caller] + 1, held[generation.caller] + _pages_lacking(generation)
    richer = [it for it in running if slots[it.caller] > own_slots and (has_pages or held[it.caller] > own_pages)]
    measure = slots if has_pages else held
    return max(richer, key=lambda each: (measure[each.caller], each.arrival), default=None)


def _pages_by_caller(running: list[Generation]) -> Counter[str]:
    return Counter(caller for caller, _ in {(each.caller, page) for each in running for page in each.pages})


def _move(generation: Generation, source: list[Generation], to: list[Generation]) -> None:
    source.remove(generation)
    insort(to, generation, key=lambda each: each.arrival)


def _pages_lacking(generation: Generation) -> int:
    return max(0, pages_for(generation.max_positions) - len(generation.pages))
