"""Passes a worker's output on for as long as the hold covers it, and notes its counts and timings for the receipt."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from draftline.gateway.generation.stop_strings import Matcher
from draftline.gateway.generation.token_counter import TokenCounter
from draftline.gateway.metering.meter import Meter
from draftline.protocol.types import DraftCounts, End, StreamEvent
from draftline.protocol.worker.errors import WorkerFailed
from draftline.protocol.worker.reader import ImpliedEnd
from draftline.protocol.worker.upstream import Upstream
from draftline_billing.prices import Tokens

# A receipt has one finish reason: the first of these that any choice had.
FINISH_REASONS = ("length", "content_filter", "tool_calls", "stop")
_CUT = End("length")

Deliver = Callable[[list[StreamEvent]], Awaitable[bool]]  # says whether there is room for more


class Relay:
    def __init__(
        self,
        upstream: Upstream,
        meter: Meter,
        counter: TokenCounter,
        choices: int,
        arrived: float,
        matchers: Sequence[Matcher],
    ) -> None:
        """`matchers` has a stop-string matcher for each choice, if the gateway applies stop strings itself."""
        self.was_cut = True  # until the worker's stream has been read to its end
        self._matchers = matchers
        self._upstream = upstream
        self._meter = meter
        self._pending = meter.pending
        self._counter = counter
        self._choices = choices
        self._ends: dict[int, End] = {}
        self._last_ended: int | None = None  # by the worker
        self._mid_call: set[int] = set()
        self._implied: set[int] = set()  # those that have no call, and ended with no finish reason
        self._called: set[int] = set()  # kept only where there are matchers
        self._cut: set[int] = set()  # those that we ended, and that the worker goes on with
        self._has_counted_a_choice = self._counts_after_each_choice = False
        self._arrived = arrived
        self._sent = time.perf_counter()
        self._first: tuple[float, int] | None = None  # when the first tokens came, and how many
        self._timed_tokens = 0
        self._drafts: DraftCounts | None = None  # the worker's latest figures
        self._earlier_drafts: DraftCounts | None = None
        self._pending.drafter = "" if self._pending.speculation_mode == "off" else upstream.drafter

    async def run(self, batches: AsyncIterator[list[StreamEvent]], deliver: Deliver) -> list[End]:
        async for events in batches:
            now = time.perf_counter()
            said = []
            stops = False
            for event in events:
                if await self._accept(event):
                    if self._matchers:
                        said += self._up_to_a_stop(event)
                    elif event.size or event.logprobs:
                        said.append(event)
                elif self._pending.stopped_by:
                    stops = True
                if stops := stops or (bool(self._cut) and len(self._ends) == self._choices):
                    break
            self._time(now)
            if (said and not await deliver(said)) or stops:
                break
        else:
            if len(self._ends) < self._choices:
                raise WorkerFailed(self._upstream, "ended its stream without finishing")
            self.was_cut = False
        if held := [event for matcher in self._matchers for event in matcher.flush()]:
            await deliver(held)
        if self._counter.ran_over_budget:
            self._pending.stopped_by = self._pending.stopped_by or "thinking_budget"
        for index in self._mid_call:  # vLLM says `tool_calls` of a call that its limit has cut
            if self._counter.may_have_run_out(index):
                self._ends[index] = _CUT
        self._ends |= {index: _CUT for index in self._implied if self._counter.has_likely_run_out(index)}
        ends = [self._ends.get(index, _CUT) for index in range(self._choices)]
        self._pending.finish_reason = min((end.reason for end in ends), key=FINISH_REASONS.index)
        return ends

    def _up_to_a_stop(self, event: StreamEvent) -> list[StreamEvent]:
        """What can be passed on now. A stop string ends its choice, and what the worker adds to that is free."""
        if event.choice is None or not (event.size or event.logprobs):
            return []
        matcher, size = self._matchers[event.choice], event.size
        passed = matcher.add(event)
        if event.calls:
            self._called.add(event.choice)
        if matcher.found:
            self._ends[event.choice] = End("tool_calls") if event.choice in self._called else End("stop", matcher.found)
            self._counter.waive(event.choice, matcher.bytes_after / size)
            self._pending.count(self._counter.likely)
            self._pending.estimated = self._counter.is_estimate
            self._note_drafts()
            if not event.finish_reason:
                self._cut.add(event.choice)
        return passed

    async def _accept(self, event: StreamEvent) -> bool:
        """Count an event in, unless it goes past a limit. Then it is dropped whole."""
        pending, counter = self._pending, self._counter
        if event.finish_reason:
            self._last_ended = event.choice
        if event.choice in self._cut:
            return False
        if event.choice in self._ends and (event.size or event.logprobs or event.finish_reason):
            if self._matchers and self._matchers[event.choice].found:
                event.text, event.reasoning, event.calls, event.logprobs, event.size = "", "", (), (), 0
                event.finish_reason = ""
            elif event.size:
                del self._ends[event.choice]  # it goes on after all, so the limits apply again
        fits = not event.overflows and (
            counter.add(0, event, has_ended=bool(self._ends)) if self._choices == 1 else self._count(event)
        )
        pending.estimated = counter.is_estimate
        is_paid_for = fits and (self._meter.is_ahead_of(at_most := counter.at_most) or await self._meter.cover(at_most))
        # A count that follows the end is of tokens that have been passed on already.
        if not is_paid_for and len(self._ends) < self._choices:
            likely = counter.likely
            pending.count(Tokens(likely.prompt, pending.completion_tokens, likely.cached))
            if fits:
                pending.stopped_by = "credit"
            else:
                self._ends[event.choice or 0] = _CUT
                self._cut.add(event.choice or 0)
            return False
        pending.count(counter.likely)
        pending.reasoning_tokens = counter.reasoning_tokens
        if event.states_cached and (pending.cached_tokens or self._upstream.is_draftline) and counter.knows_cached:
            pending.is_input_final = True  # other servers may say 0 until they know
        if event.finish_reason and event.choice is not None:
            (self._mid_call.add if event.is_mid_call else self._mid_call.discard)(event.choice)
            self._ends[event.choice] = End(event.finish_reason, event.stop_sequence)
            if isinstance(event, ImpliedEnd) and event.finish_reason == "stop":
                self._implied.add(event.choice)
        if figures := event.speculation:
            if figures != self._drafts:
                self._earlier_drafts, self._drafts = self._drafts, figures
            self._note_drafts()
        return True

    def _note_drafts(self) -> None:
        """Put the worker's speculation figures on the receipt, less the drafts it accepted past the answer's end."""
        if (figures := self._drafts) is None:
            return
        pending = self._pending
        mode = "relaxed" if "relaxed_top_k" in pending.sampling else "exact"
        pending.speculation_mode = mode if figures.drafted else "off"
        pending.drafter = self._upstream.drafter if figures.drafted else ""
        pending.steps, pending.drafted = figures.steps, figures.drafted
        pending.accepted = min(figures.accepted, max(0, pending.completion_tokens - figures.steps))
        pending.proposers = _by_proposer(figures, self._earlier_drafts, surplus=figures.accepted - pending.accepted)

    def _count(self, event: StreamEvent) -> bool:
        """Give the counter an event of one of several choices. Returns whether it is within the request's lengths.

        A worker's count is of one choice or of all, and only its place in the stream tells which.
        """
        index, count, ends = event.choice, event.tokens, self._ends
        if index is not None:
            is_last = bool(event.finish_reason) and len(ends) == self._choices - 1
            if count and is_last and not self._has_counted_a_choice:
                event.tokens = None
                fits = self._counter.add(index, event, has_ended=not self._cut)
                if not self._cut:  # or the sum includes what came after our cuts
                    self._counter.total(count, event)
                return fits
            self._has_counted_a_choice |= bool(count and (count.prompt or count.completion))
            return self._counter.add(index, event, has_ended=index in ends)
        if count and len(ends) == self._choices and not self._counts_after_each_choice:
            self._counter.total(count, event)
        elif count and (last := self._last_ended) is not None and not self._has_counted_a_choice:
            self._counts_after_each_choice = True  # as llama.cpp does
            if last not in self._cut:
                self._counter.add(last, event, has_ended=True)
        return True

    def _time(self, now: float) -> None:
        pending = self._pending
        completion = pending.completion_tokens
        if completion <= self._timed_tokens:
            return
        self._timed_tokens = completion
        if self._first is None:
            self._first = now, completion
            pending.first_token_ms = _milliseconds(now - self._arrived)
            # If no more tokens come there is no interval to measure, and the worker's whole time has to serve.
            pending.decode_ms, pending.decode_tokens = _milliseconds(now - self._sent), completion
        else:
            pending.decode_ms, pending.decode_tokens = _milliseconds(now - self._first[0]), completion - self._first[1]


def _by_proposer(figures: DraftCounts, earlier: DraftCounts | None, surplus: int) -> dict[str, dict[str, int]] | None:
    """Each proposer's counts. `surplus` accepted drafts come off whichever has gained most since `earlier`."""
    if figures.proposers is None:
        return None
    parts = {
        name: {"steps": part.steps, "drafted": part.drafted, "accepted": part.accepted}
        for name, part in figures.proposers.items()
    }
    if surplus:
        before = {name: part.accepted for name, part in ((earlier and earlier.proposers) or {}).items()}
        for name in sorted(parts, key=lambda name: before.get(name, 0) - parts[name]["accepted"]):
            taken = min(surplus, parts[name]["accepted"])
            parts[name]["accepted"] -= taken
            surplus -= taken
    return parts


def _milliseconds(seconds: float) -> float:
    return seconds * 1e6 // 1 / 1000  # `round` is slow, and this runs for each chunk
