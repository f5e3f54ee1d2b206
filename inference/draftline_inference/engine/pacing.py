"""How a pass's time is shared between callers, and between prompts and running answers. No tensors."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.generation import Generation

SHARE_PASSES = 1.5  # what others may add to an answer's step, in passes of one row
BACKGROUND_SHARE = 0.1  # what requests in the background may add to the time of the others
_LEAST_BURST_PASSES = 16  # so that reading the weights is a small part of a pass that has only prompts
_TILE_ROWS = 8  # on AVX-512, the kernels are quickest on multiples of this
_MOST_PAIRS = 2**24  # of a prompt's rows in one pass and the positions before them: on a GPU, each takes memory
_SCORING = 1.5  # a scored row also goes through the head
_FREE = PassCosts([1], [0], 0, 0, 0)


class _Usage:
    """The seconds that each caller, or each prompt, has lately had. Whoever has had least reads first.

    A newcomer has had none. Those that wait are credited, so each gets its turn however many newcomers there are.
    """

    def __init__(self, most: float) -> None:
        self._most = most
        self._seconds: dict[Hashable, float] = {}

    def __getitem__(self, key: Hashable) -> float:
        return self._seconds.get(key, 0)

    def record(self, spent: Mapping[Hashable, float], reading: Collection[Hashable]) -> None:
        credit = sum(spent.values()) / 2 / max(1, len({*reading, *spent}))
        every = {*self._seconds, *reading, *spent}
        seconds = {key: min(self._most, self[key] + spent.get(key, 0) - credit) for key in every}
        self._seconds = {key: had for key, had in seconds.items() if had > 0 or key in reading}


class Pacer:
    """Chooses how many tokens each request computes in a pass, by what they cost. With no costs, only tokens count."""

    def __init__(self, costs: PassCosts | None, prompt_tokens: int) -> None:  # the most in one pass
        self._prompt_tokens = prompt_tokens
        costs = costs or _FREE
        self._plain = plain = costs.of_pass(1, 0)
        self._row, self._position = costs.row, costs.position
        self._share = SHARE_PASSES * plain
        self._longest_burst = max(costs.of_pass(prompt_tokens, 0), _LEAST_BURST_PASSES * plain)
        self._burst = self._longest_burst  # what prompts may take of a pass that no answer waits for
        self._by_caller, self._by_prompt = _Usage(self._longest_burst), _Usage(self._longest_burst)
        self._passes, self._was_interrupted = 0, False
        self._first: Generation | None = None  # the prompt that went first in the last pass
        self._reserved: tuple[str, float] | None = None  # this pass's caller, and the usage of those who may not end it
        self._background_credit = 0.0  # in seconds
        self._is_all_background = False

    def split(self, running: Sequence[Generation]) -> tuple[dict[Generation, int], bool]:
        """The next pass, and whether it may have to give way to a request that arrives.

        Beside others, requests in the background run only on the time that they have earned. They hold up a first token
        only if they have gone long without a turn.
        """
        foreground = [each for each in running if not each.is_background]
        self._is_all_background = not foreground
        if len(foreground) in (0, len(running)):
            self._background_credit = 0
            scheduled, is_long = self._split(running)
            return scheduled, is_long or not foreground
        is_reading = any(each.uncomputed > 1 for each in foreground)
        has_turn = self._background_credit >= (self._longest_burst if is_reading else 0)
        scheduled, is_long = self._split(running if has_turn else foreground)
        credit = self._background_credit + BACKGROUND_SHARE * self._plain
        for each, count in scheduled.items():
            seconds = count * self._row_seconds(each) if each.uncomputed > 1 else self._seconds(each)
            credit += -seconds if each.is_background else BACKGROUND_SHARE * seconds
        self._background_credit = min(credit, self._longest_burst)
        return scheduled, is_long

    def _split(self, running: Sequence[Generation]) -> tuple[dict[Generation, int], bool]:
        answers = [each for each in running if each.uncomputed == 1]
        prompts = [each for each in running if each.uncomputed > 1 and not each.is_choosing]
        prompts.sort(key=lambda each: (self._by_caller[each.caller], self._by_prompt[each.arrival], each.uncomputed))
        is_shared = len({each.caller for each in running}) > 1
        scheduled = self._answers([each for each in answers if not each.is_choosing], is_shared)
        budget, self._reserved = self._share, None
        if prompts and answers:
            # Prompts get as long as the answers that they hold up, but a caller's own earn it nothing beside others.
            held_up = sum(self._seconds(it) for it in answers if not is_shared or it.caller != prompts[0].caller)
            budget = max(budget, min(held_up, 2 * self._share) if is_shared else held_up)
            self._burst = self._share
        elif prompts:
            budget, self._burst = self._burst, min(2 * self._burst, self._longest_burst)
            whole = prompts[0].uncomputed * self._row_seconds(prompts[0])
            if whole <= self._longest_burst / 2 and not prompts[0].was_interrupted:
                budget = max(self._share, whole)
                self._reserved = prompts[0].caller, self._by_caller[prompts[0].caller]
        else:
            self._burst = self._longest_burst
        self._first = next(iter(prompts), None)
        read = self._prompts(prompts, budget)
        self._record(read, prompts, scheduled)
        is_long = not answers and budget > self._share
        if len(scheduled) > 1 and not is_shared and not self._was_interrupted:
            is_long, self._reserved = sum(map(self._seconds, scheduled)) > self._share, (answers[0].caller, math.inf)
        self._was_interrupted = False
        return dict.fromkeys(scheduled, 1) | read, is_long

    def gives_way_to(self, caller: str, *, is_background: bool = False) -> bool:
        """Whether a long pass should end for this caller's new request. Any thread may ask.

        One that reads a short prompt to its end gives way only to a caller that has had less time, and one that is
        full of a caller's answers only to another caller. No request in the background ends a pass, and any other ends
        a pass that has only those.
        """
        if is_background or self._is_all_background:
            return not is_background
        reserved = self._reserved
        return reserved is None or (caller != reserved[0] and self._by_caller[caller] < reserved[1])

    def note_interruption(self) -> None:
        """Start again with short passes, so that a prompt gets on however often requests arrive."""
        self._burst, self._was_interrupted = self._share, True
        if self._first:
            self._first.was_interrupted = True

    def _answers(self, answers: list[Generation], is_shared: bool) -> list[Generation]:
        """The answers that run. A caller's take turns where, beside other callers, they would pass its share."""
        self._passes += 1
        seconds: dict[str, float] = {}
        for each in sorted(answers, key=lambda each: each.last_pass):
            total = seconds.get(each.caller, 0) + self._seconds(each)
            if each.caller not in seconds or total <= self._share or not is_shared:
                seconds[each.caller], each.last_pass = total, self._passes
        return [each for each in answers if each.last_pass == self._passes]

    def _prompts(self, prompts: Sequence[Generation], seconds: float) -> dict[Generation, int]:
        read: dict[Generation, int] = {}
        for each in prompts:
            count, a_row = min(each.uncomputed, self._prompt_tokens - sum(read.values())), self._row_seconds(each)
            count = min(count, _MOST_PAIRS // max(1, each.computed))
            if count * a_row > seconds:
                count = max(int(seconds / a_row), not read)
                count -= count % _TILE_ROWS if count > _TILE_ROWS else 0
            if count > 0:
                read[each], seconds = count, seconds - count * a_row
            if count < each.uncomputed:
                break
        return read

    def _record(self, read: Mapping[Generation, int], prompts: list[Generation], answers: list[Generation]) -> None:
        spent = {each: count * self._row_seconds(each) for each, count in read.items()}
        by_caller: dict[Hashable, float] = defaultdict(float)
        # One answer is every caller's due, so only its others count against it.
        due = set({each.caller: each for each in answers}.values())
        for each, seconds in (spent | {each: self._seconds(each) for each in answers if each not in due}).items():
            by_caller[each.caller] += seconds
        self._by_caller.record(by_caller, {each.caller for each in prompts})
        self._by_prompt.record({each.arrival: it for each, it in spent.items()}, {each.arrival for each in prompts})

    def _seconds(self, answer: Generation) -> float:
        return answer.last_rows * self._row_seconds(answer) + answer.last_sampling_seconds

    def _row_seconds(self, generation: Generation) -> float:
        return self._row * (_SCORING if generation.is_scoring else 1) + self._position * generation.computed
