"""The memory that bodies in flight may take, shared fairly between callers."""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from draftline.core.errors import DraftlineError, unavailable

SMALL_BYTES = 32 << 10  # about what any open request costs. A body up to this size is never refused.


@dataclass(eq=False, slots=True)
class Share:
    """One request's part of a budget."""

    caller: Hashable = None
    size: int = 0
    spared_until: float = 0


class BodyBudget:
    """A memory budget for bodies. A caller with several may hold no more than it leaves free for others.

    A transfer that waits on its client can be evicted for a caller that holds less, so being slow reserves nothing.
    """

    def __init__(self, size: int) -> None:
        self.free = size
        self._held: Counter[Hashable] = Counter()
        self._evictable: dict[Hashable, dict[Share, Callable[[], None]]] = {}  # each caller's, the oldest first

    def held_by(self, caller: Hashable) -> int:
        return self._held[caller]

    def grow(self, share: Share, size: int) -> None:
        """Bring a share to `size`, or raise a 503 having evicted nothing."""
        others = self._held[share.caller] - share.size  # the caller's other requests
        shortfall = size + (others and others + size) - share.size - self.free
        if shortfall > 0 and size > max(SMALL_BYTES, share.size):
            for victim in self._making_way(shortfall, others + size):
                self._evict(victim)
        self.force(share, size)

    def force(self, share: Share, size: int) -> None:
        """Resize a share that cannot be refused. An overdraft evicts from the caller with most in slow transfers."""
        self._resize(share, size)
        while self.free < 0 and self._evictable:
            self._evict(next(iter(max(self._evictable.values(), key=lambda its: sum(each.size for each in its)))))

    def allow_eviction(self, share: Share, evict: Callable[[], None], after_seconds: float = 0) -> None:
        """Until `after_seconds` have passed, it is evicted only from a budget that is overdrawn."""
        share.spared_until = time.monotonic() + after_seconds
        self._evictable.setdefault(share.caller, {})[share] = evict

    def keep(self, share: Share) -> None:
        """End `allow_eviction`."""
        if (theirs := self._evictable.get(share.caller)) and theirs.pop(share, None) and not theirs:
            del self._evictable[share.caller]

    def release(self, share: Share) -> None:
        self.keep(share)
        self._resize(share, 0)

    def _resize(self, share: Share, size: int) -> None:
        if change := size - share.size:
            share.size, self.free = size, self.free - change
            self._held[share.caller] += change
            if not self._held[share.caller]:
                del self._held[share.caller]

    def _making_way(self, shortfall: int, holding_over: int) -> list[Share]:
        """The transfers that would free `shortfall`: the oldest, of the callers that hold most."""
        victims, now = [], time.monotonic()
        for caller in sorted(self._evictable, key=self._held.__getitem__, reverse=True):
            held = self._held[caller]
            for share in self._evictable[caller]:
                if held > holding_over and share.spared_until <= now:
                    victims.append(share)
                    held -= share.size
                    if (shortfall := shortfall - share.size) <= 0:
                        return victims
        raise no_room()

    def _evict(self, share: Share) -> None:
        evict = self._evictable[share.caller][share]
        self.release(share)
        evict()


def no_room() -> DraftlineError:
    return unavailable("The service has no room for this body beside the others that are in flight.")
