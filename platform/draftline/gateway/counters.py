"""Token buckets and slots: in Redis, for all processes, where there is one and it answers; else in this process."""

import asyncio
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Literal, NamedTuple

from draftline.gateway import counter_scripts as scripts
from draftline.gateway.redis_scripts import RedisScripts

# A slot is a lease, so a gateway that crashes leaks none for longer than this.
SLOT_LEASE_SECONDS = 15
PREEMPTIBLE = " preemptible"  # after a worker's name, it names the slots there that batch lines give up on demand
_MOST_PROCESSES = 2**31
_MOST_MISSED_RELEASES = 10_000
_RENEWED_AT_ONCE = 500  # every request's limits wait behind such a script


class Claim(NamedTuple):
    """A request for `amount` from a bucket that refills by `size` a minute, or else for `width` of `size` slots."""

    name: str
    size: int
    amount: int | None = None
    in_turn: bool = False  # of slots: processes that wait for one form a line
    width: int = 1
    # These take nothing, and count preemptible slots as in use. "room" is met if its whole width is free and no process
    # is in line. "count" is always met, and names the preemptible holders that must leave for the others to fit.
    only: Literal["", "room", "count"] = ""


class ClaimResult(NamedTuple):
    taken: bool
    left: list[float]  # for each claim
    surplus: Set[str] = frozenset()  # as `Counters.surplus` gives it, of the slots that were counted


class Buckets:
    """Buckets that hold a minute's allowance and refill steadily, in this process."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._levels: dict[str, tuple[float, float]] = {}

    def level(self, name: str, per_minute: int) -> float:
        now = self._clock()
        level, then = self._levels.get(name, (per_minute, now))
        level += (now - then) * per_minute / 60
        if level < per_minute:
            return level
        self._levels.pop(name, None)
        return per_minute

    def draw(self, name: str, per_minute: int, amount: int) -> None:
        """Take `amount`, even into debt."""
        self._levels[name] = self.level(name, per_minute) - amount, self._clock()


class Counters:
    def __init__(self, redis_url: str) -> None:
        self.redis = RedisScripts(redis_url)
        self._buckets = Buckets()
        self._holders: dict[str, set[str]] = {}  # who in this process has each name's slots
        self._asked: dict[str, set[Claim]] = {}  # the slots that each holder has, or is waiting to hear of
        self._missed_releases: deque[tuple[str, set[Claim]]] = deque(maxlen=_MOST_MISSED_RELEASES)
        self.process_id = secrets.token_hex(8)
        self.processes = 1  # as last seen in Redis

    async def take(self, claims: Sequence[Claim], holder: str, place: float = 0) -> ClaimResult:
        """Meet all the claims if each has at least 1 left, and otherwise none. In a line, the lowest `place` is first.

        So a bucket can go into debt, and a wide claim can overbook its slots.
        However this ends, even cancelled, `release` frees the slots that it took.
        """
        slots = {claim for claim in claims if claim.amount is None and not claim.only}
        self._asked.setdefault(holder, set()).update(slots)
        outcome = await self._take_shared(claims, holder, place) or self._take_here(claims, holder)
        if outcome.taken:
            for slot in slots:
                self._holders.setdefault(slot.name, set()).update(_members(holder, slot))
        else:
            self._asked[holder] -= slots
        return outcome

    async def first_with_room(self, slots: Sequence[Claim]) -> int | None:
        """The index of the first of these claims that has its whole width free. Nothing is taken."""
        reply = await self._run(scripts.FIRST_WITH_ROOM, slots, "")
        if reply is None:
            return next((index for index, slot in enumerate(slots) if self._fits_here(slot, slot.width)), None)
        return int(reply) if reply else None

    async def is_overbooked(self, slot: Claim) -> bool:
        """Whether a wide claim that has been met must still wait for earlier holders to leave."""
        reply = await self._run(scripts.FIRST_WITH_ROOM, [Claim(slot.name, max(slot.size, slot.width) + 1)], "")
        return not (self._fits_here(slot, 0) if reply is None else reply)

    async def surplus(self, slots: Sequence[Claim]) -> set[str]:
        """The preemptible holders that must leave for these slots to be within their sizes: those that sort last.

        Every process that is in `hear_of_surplus` is told of them too.
        """
        if (reply := await self._run(scripts.SURPLUS, slots, "")) is not None:
            return _holders_of(reply.decode().split())
        return self._surplus_here(slot._replace(only="count", width=0) for slot in slots)

    async def hear_of_surplus(self, take: Callable[[set[str]], object]) -> None:
        await self.redis.listen("surplus", lambda message: take(_holders_of(message.decode().split())))

    def release(self, holder: str, used: Sequence[Claim] = (), but: str = "") -> asyncio.Future[bytes | None]:
        """Free a holder's slots, and draw what it has `used` from those buckets, even into debt.

        Awaited or not, Redis hears of it before anything that this process asks later.
        """
        if (slots := self._release_here(holder, but)) or used:
            return self._release_shared(holder, slots, used)
        nothing: asyncio.Future[bytes | None] = asyncio.Future()
        nothing.set_result(None)
        return nothing

    def release_one(self, holder: str, slot: Claim) -> None:
        if slot in self._asked.get(holder, ()):
            self._asked[holder].remove(slot)
            self._forget(holder, {slot})
            self._release_shared(holder, {slot})

    async def renew(self) -> None:
        """Extend this process's leases, and learn how many processes would share the slots if Redis went down."""
        if gateways := await self._take_shared([Claim("gateways", _MOST_PROCESSES)], self.process_id):
            self.processes = _MOST_PROCESSES - int(gateways.left[0])
        held = [(name, holder) for name, holders in self._holders.items() for holder in holders]
        for start in range(0, len(held), _RENEWED_AT_ONCE):
            # One that has been released meanwhile must not be put back.
            slots = [
                each for each in held[start : start + _RENEWED_AT_ONCE] if each[1] in self._holders.get(each[0], ())
            ]
            await self.redis.run(scripts.RENEW, [name for name, _ in slots], SLOT_LEASE_SECONDS, *(h for _, h in slots))

    async def close(self) -> None:
        await self._run(scripts.RELEASE, [Claim("gateways", _MOST_PROCESSES)], self.process_id)
        await self.redis.close()

    def _release_shared(
        self, holder: str, slots: set[Claim], used: Sequence[Claim] = ()
    ) -> asyncio.Future[bytes | None]:
        """Release in Redis. If it is down, it is told when it is back, or slots would stay taken until leases end."""

        def note_if_missed(reply: asyncio.Future[bytes | None]) -> None:
            if not reply.cancelled() and reply.result() is None:
                self._draw_here(used)
                if slots and self.redis.is_configured:
                    self._missed_releases.append((holder, slots))

        reply = self._run(scripts.RELEASE, [*slots, *used], holder)
        if reply.done():  # there is no Redis to wait for
            note_if_missed(reply)
        else:
            reply.add_done_callback(note_if_missed)
        return reply

    def _release_here(self, holder: str, but: str = "") -> set[Claim]:
        slots = self._asked.pop(holder, set())
        if kept := {slot for slot in slots if slot.name == but}:
            self._asked[holder] = kept
            slots -= kept
        self._forget(holder, slots)
        return slots

    def _forget(self, holder: str, slots: set[Claim]) -> None:
        for slot in slots:
            holders = self._holders.get(slot.name, set())
            holders.difference_update(_members(holder, slot))
            if not holders:
                self._holders.pop(slot.name, None)

    async def _take_shared(self, claims: Sequence[Claim], holder: str, place: float = 0) -> ClaimResult | None:
        while self._missed_releases and not self.redis.is_down:
            self._release_shared(*self._missed_releases.pop())
        reply = await self._run(scripts.TAKE, claims, holder, place)
        if reply is None:
            return None
        figures, _, surplus = reply.partition(b";")
        taken, *left = map(float, figures.split())
        return ClaimResult(bool(taken), left, _holders_of(surplus.decode().split()))

    def _take_here(self, claims: Sequence[Claim], holder: str) -> ClaimResult:
        left = [self._left_here(claim, holder) for claim in claims]
        if any(each < 1 and claim.only != "count" for each, claim in zip(left, claims, strict=True)):
            return ClaimResult(False, left)
        self._draw_here(claims)
        amounts = (0 if claim.only else claim.width if claim.amount is None else claim.amount for claim in claims)
        left = [before - amount for before, amount in zip(left, amounts, strict=True)]
        return ClaimResult(True, left, self._surplus_here(claim for claim in claims if claim.only == "count"))

    def _surplus_here(self, counts: Iterable[Claim]) -> set[str]:
        members = []
        for count in counts:
            if (over := -int(self._left_here(count, ""))) > 0:
                members += sorted(self._holders.get(count.name + PREEMPTIBLE, ()))[-over:]
        return _holders_of(members)

    def _left_here(self, claim: Claim, holder: str) -> float:
        if claim.amount is not None:
            return self._buckets.level(claim.name, claim.size)
        free = self._share_of(claim) - self._held_here(claim)
        if claim.only:
            return free - claim.width if claim.only == "count" else self._fits_here(claim, claim.width)
        return free + (holder in self._holders.get(claim.name, ()))

    def _fits_here(self, slot: Claim, more: int) -> bool:
        """Whether `more` fit this process's share of the slots. A claim wider than that fits once it is alone."""
        return self._held_here(slot) + more <= max(self._share_of(slot), slot.width)

    def _share_of(self, slot: Claim) -> int:
        return math.ceil(slot.size / self.processes)

    def _held_here(self, slot: Claim) -> int:
        preemptible = self._holders.get(slot.name + PREEMPTIBLE, ()) if slot.only else ()
        return len(self._holders.get(slot.name, ())) + len(preemptible)

    def _draw_here(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            if claim.amount:
                self._buckets.draw(claim.name, claim.size, claim.amount)

    def _run(
        self, script: bytes, claims: Sequence[Claim], holder: str, place: float = 0
    ) -> asyncio.Future[bytes | None]:
        terms: list[str | float] = []
        for claim in claims:
            amount = claim.amount if claim.amount is not None else "line" if claim.in_turn else claim.only
            terms += claim.size, amount if claim.width == 1 else f"{amount}x{claim.width}"
        names = [claim.name for claim in claims]
        return self.redis.run(script, names, holder, SLOT_LEASE_SECONDS, self.process_id, place, *terms)


def _holders_of(members: Sequence[str]) -> set[str]:
    return {member.partition("+")[0] for member in members}


def _members(holder: str, slot: Claim) -> Sequence[str]:
    """A name for each slot that is held, as the scripts' `member` gives them."""
    return (holder,) if slot.width == 1 else [holder, *(f"{holder}+{number}" for number in range(2, slot.width + 1))]
