"""Chooses among one pool's workers, at a cost that does not grow with their number."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

from draftline.catalogue.snapshot import ListedWorker
from draftline.protocol.worker.upstream import Upstream

# A conversation stays with its worker while that has at most this many times the mean load, or this many more.
LOAD_BOUND = 1.25
SPARE_REQUESTS = 2
# Load wanders by chance, and a move throws a cache away. So a worker must be over the bound on this many more turns
# than it is under it.
PATIENCE = 8
NEXT_FEW = 32


@dataclass(eq=False, slots=True)
class TrackedWorker:
    """A worker's load and health, as this process has seen them."""

    listing: ListedWorker
    outstanding: int = 0  # the slots that this process's requests hold
    preemptible: int = 0  # and those of its batch lines that would give way, which live requests treat as free
    turns_over_bound: int = 0
    is_ejected: bool = False
    # For `health.py`
    heard_at: float = 0
    ejected_at: float = 0
    probe_at: float = 0
    missed_probes: int = 0
    failures: int = 0  # in a row
    failed_tests: int = 0
    failed_upstream: Upstream | None = None
    deadlines: set[asyncio.Timeout] = field(default_factory=set)  # of its requests

    @property
    def url(self) -> str:
        return self.listing.url

    @property
    def is_healthy(self) -> bool:
        return not (self.is_ejected or self.listing.is_silent)

    @property
    def has_background(self) -> bool:
        """Whether it can be told to serve a request last. vLLM by default allows no `priority`."""
        return self.listing.traits.engine == "torch"

    @property
    def busy_slots(self) -> int:
        return self.outstanding + self.preemptible

    @property
    def is_full(self) -> bool:
        return 0 < self.listing.max_concurrency <= self.busy_slots

    @property
    def has_room(self) -> bool:
        return not 0 < self.listing.max_concurrency <= self.outstanding


class Balancer:
    def __init__(self) -> None:
        self.in_rotation: dict[str, TrackedWorker] = {}
        self.is_healthy = False
        self.slots = 0  # 0 if any worker has no limit
        self.outstanding = 0
        # Those that have room, by their load. Each level is in the order that they reached it, so that ties rotate.
        self._levels: dict[int, OrderedDict[TrackedWorker, None]] = {}

    def rotate(self, workers: Collection[TrackedWorker], *, tries_ejected: bool = True) -> None:
        """Put the healthy workers in rotation. If there are none the others go in, as there is nothing to lose."""
        healthy = [worker for worker in workers if worker.is_healthy]
        used = healthy or [worker for worker in workers if tries_ejected or not worker.is_ejected]
        self.in_rotation, self.is_healthy = {worker.url: worker for worker in used}, bool(healthy)
        sizes = [worker.listing.max_concurrency for worker in used]
        self.slots = sum(sizes) if all(sizes) else 0
        self.outstanding = sum(worker.outstanding for worker in used)
        self._levels = {}
        for worker in self.in_rotation.values():
            self._enter(worker)

    def count(self, worker: TrackedWorker, change: int) -> None:
        if self.in_rotation.get(worker.url) is not worker:
            worker.outstanding += change
            return
        if worker.has_room:
            level = self._levels[worker.outstanding]
            del level[worker]
            if not level:
                del self._levels[worker.outstanding]
        worker.outstanding += change
        self.outstanding += change
        self._enter(worker)

    def by_load(self, but: str = "") -> Iterator[TrackedWorker]:
        """The workers that have room, the least loaded first."""
        return (worker for load in sorted(self._levels) for worker in self._levels[load] if worker.url != but)

    def least_loaded(self, but: str = "") -> TrackedWorker | None:
        """The first of those, or one of the next few if there no batch line would have to give way."""
        workers = self.by_load(but)
        if (first := next(workers, None)) and first.preemptible and first.is_full:
            return next((worker for worker in islice(workers, NEXT_FEW) if not worker.is_full), first)
        return first

    def keeping(self, url: str, *, is_patient: bool) -> TrackedWorker | None:
        """The worker at `url`, if a conversation's next turn can stay with it."""
        worker = self.in_rotation.get(url)
        if worker is None or not worker.has_room:
            return None
        mean = (self.outstanding + 1) / len(self.in_rotation)
        if worker.outstanding + 1 <= max(LOAD_BOUND * mean, mean + SPARE_REQUESTS):
            worker.turns_over_bound = max(0, worker.turns_over_bound - 1)
            return worker
        if is_patient and worker.turns_over_bound < PATIENCE:
            worker.turns_over_bound += 1
            return worker
        return None

    def _enter(self, worker: TrackedWorker) -> None:
        if worker.has_room:
            self._levels.setdefault(worker.outstanding, OrderedDict())[worker] = None
