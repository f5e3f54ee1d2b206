"""A start-time fair queue: organisations take turns, each as often as its weight says."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Ticket = TypeVar("Ticket")

_A_MOMENT = 1e-6


@dataclass(slots=True)
class _Line(Generic[Ticket]):
    is_paying: bool
    turn: float  # on the queue's own clock
    tickets: OrderedDict[Ticket, None] = field(default_factory=OrderedDict)


class FairQueue(Generic[Ticket]):
    def __init__(self) -> None:
        self._lines: dict[int, _Line[Ticket]] = {}  # by organisation. An empty one stays until its turn has passed.
        self._owners: dict[Ticket, int] = {}
        self._clock = 0.0

    def __len__(self) -> int:
        return len(self._owners)

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._owners

    def add(
        self, ticket: Ticket, organisation: int, *, is_paying: bool, is_urgent: bool = False, was_served: bool = False
    ) -> None:
        """Queue a ticket. An urgent one goes ahead of its organisation's others, and of nobody else's."""
        # One that has just had slots without queueing gives way to one that has had none.
        line = self._lines.setdefault(organisation, _Line(is_paying, self._clock + _A_MOMENT * was_served))
        if not line.tickets:  # turns are not saved up
            line.turn = max(line.turn, self._clock)
        line.is_paying, line.tickets[ticket], self._owners[ticket] = is_paying, None, organisation
        if is_urgent:
            line.tickets.move_to_end(ticket, last=False)

    def discard(self, ticket: Ticket) -> None:
        if ticket in self._owners:
            del self._lines[self._owners.pop(ticket)].tickets[ticket]
        if not self._owners:
            self._lines.clear()

    def fronts(self, passed_over: Collection[Ticket] = ()) -> list[Ticket]:
        """The next ticket and, as some slots are only for payers, the next of the other kind (paying or not)."""
        first: dict[bool, _Line[Ticket]] = {}
        for organisation, line in list(self._lines.items()):
            if not line.tickets:
                if line.turn <= self._clock:
                    del self._lines[organisation]
            elif all(ticket in passed_over for ticket in line.tickets):
                continue
            elif line.turn < first.setdefault(line.is_paying, line).turn:
                first[line.is_paying] = line
        lines = sorted(first.values(), key=lambda line: (line.turn, not line.is_paying))
        return [next(ticket for ticket in line.tickets if ticket not in passed_over) for line in lines]

    def serve(self, ticket: Ticket, paid_weight: int, slots: int = 1) -> None:
        """Remove a ticket that has been served. Each slot costs its organisation a turn."""
        line = self._lines[self._owners[ticket]]
        self._clock = max(self._clock, line.turn)
        line.turn = self._clock + slots / (paid_weight if line.is_paying else 1)
        self.discard(ticket)

    def least_deserving(self) -> Ticket:
        """The ticket to drop from a full queue: the longest line's newest, so that a flood cannot keep others out."""
        longest = max(reversed(self._lines.values()), key=lambda line: (len(line.tickets), not line.is_paying))
        return next(reversed(longest.tickets))
