"""How many of a batch's lines a process has out."""

from itertools import count

import pytest

from draftline.batches import window
from draftline.batches.window import Window
from draftline.gateway.sink import Admission

ADMISSION = Admission(held_nanos=10, most_nanos=1000, limit_nanos=0, choices=1)


class Driven(Window):
    def __init__(self):
        self.now, self.numbers = 0, count()
        super().__init__(lambda: self.now)

    def fill(self, slots, share_nanos=10**9, mean_nanos=None):
        """Lease, admit and start lines for as long as it wants more. Returns how many it then has."""
        while self.wanted:
            lines = [next(self.numbers) for _ in range(self.wanted)]
            for line in lines:
                self.leased(line)
                self.admitted(line, ADMISSION, share_nanos, mean_nanos)
            for line in sorted(self._waiting)[: slots - (len(self) - len(self._waiting))]:
                self.started(line)
        return len(self)

    def empty(self):
        for line in list(self._lines):
            self.ended(line)


@pytest.fixture(autouse=True)
def _hurried():
    """Not here: the clock is the test's."""


@pytest.mark.parametrize(("slots", "least", "most"), [(0, 3, 4), (16, 25, 32), (1000, 1033, 1064)])
def test_it_fills_the_slots_and_keeps_a_bounded_few_waiting(slots, least, most):
    assert least <= Driven().fill(slots) <= most


@pytest.mark.parametrize(("share", "mean", "lines"), [(5000, None, 5), (5000, 100, 25), (5000, 1, 500), (1, 1, 1)])
def test_it_has_no_more_out_than_its_share_of_credit_would_finish(share, mean, lines):
    assert Driven().fill(1000, share, mean) == lines


def test_it_is_running_low_only_when_few_are_left_waiting():
    driven = Driven()
    driven.fill(16)
    while len(driven._waiting) > 4:
        assert not driven.is_running_low
        driven.ended(min(driven._waiting))
    assert driven.is_running_low


def test_setbacks_in_a_row_double_its_rest_and_then_one_line_tries():
    driven, rests = Driven(), []
    for _ in range(7):
        for _ in range(3):
            driven.set_back()
        began = driven.now
        while not driven.wanted:
            driven.now += 0.5
        rests.append((driven.now - began, driven.wanted))
    assert rests == [(seconds, 1) for seconds in (1, 2, 4, 8, 16, 30, 30)]
    driven.completed()
    driven.set_back()
    driven.now += 1
    assert driven.wanted == 1


def test_a_lack_of_memory_halves_it_and_it_grows_back_slowly():
    driven = Driven()
    driven.fill(window.MOST_AHEAD)
    driven.lacked_memory()
    driven.empty()
    assert driven.fill(1000) == 32
    for _ in range(33):
        driven.completed()
    assert driven.fill(1000) == 33
