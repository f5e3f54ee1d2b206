"""The memory that bodies in flight may take, shared fairly between callers."""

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


class BodyBudget:
    """A caller may hold as much as it leaves free, so the first has half, and there is room for the next.

    A transfer that waits on its client can be evicted for a caller that holds less, so being slow reserves nothing.
    """

    def __init__(self, size: int) -> None:
        self.free = size
        self._held: Counter[Hashable] = Counter()
        self._evictable: dict[Hashable, dict[Share, Callable[[], None]]] = {}  # each caller's, the oldest first

    def grow(self, share: Share, size: int) -> None:
        """Bring a share to `size`, or raise a 503."""
        others = self._held[share.caller] - share.size  # the caller's other requests
        needed = size + (others and others + size)
        while size > max(SMALL_BYTES, share.size) and self.free + share.size < needed:
            if not self._evict(holding_over=others + size, sparing=share.caller):
                raise no_room()
        self.force(share, size)

    def force(self, share: Share, size: int) -> None:
        """Resize a share for what cannot be refused, evicting others if the budget is then overdrawn."""
        self._resize(share, size)
        while self.free < 0 and self._evict():
            pass

    def allow_eviction(self, share: Share, evict: Callable[[], None]) -> None:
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

    def _evict(self, holding_over: int = 0, sparing: Hashable = None) -> bool:
        """Evict the oldest transfer of the caller that holds most."""
        caller = max(self._evictable.keys() - {sparing}, key=self._held.__getitem__, default=None)
        if caller is None or self._held[caller] <= holding_over:
            return False
        share, evict = next(iter(self._evictable[caller].items()))
        self.release(share)
        evict()
        return True


def no_room() -> DraftlineError:
    return unavailable("The service has no room for this body beside the others that are in flight.")
