"""Passes a worker's output on for as long as it is paid for, and keeps the request's record."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from draftline.gateway.catalogue import Route
from draftline.gateway.messages import Event
from draftline.gateway.meter import Meter
from draftline.gateway.prompt_size import TYPICAL_BYTES_A_TOKEN, PromptSize, check_fits
from draftline.gateway.workers import WorkerFailed
from draftline_billing.prices import Tokens

FINISH_REASONS = ("stop", "length", "content_filter")
# Far more than any tokenizer's longest token. It bounds the text of a worker whose counts stand still.
MAX_CHARACTERS_A_TOKEN = 1024


class Lengths(NamedTuple):
    context: int
    asked: int  # the client's `max_tokens`
    told: int  # the worker's


class Relay:
    def __init__(self, route: Route, meter: Meter, prompt: PromptSize, lengths: Lengths, arrived: float) -> None:
        self._route = route
        self._meter = meter
        self._record = meter.record
        self._prompt = prompt
        self._lengths = lengths
        self._arrived = arrived
        self._sent = time.perf_counter()
        self._first: tuple[float, int] | None = None  # when the first tokens came, and how many
        self._timed_tokens = 0
        self._worker_count = Tokens()
        self._uncounted_chunks = self._uncounted_bytes = 0
        self._characters = 0
        self._record.pool = route.pool
        self._record.queue_ms = _milliseconds(self._sent - arrived)

    async def run(self, batches: AsyncIterator[list[Event]], deliver: Callable[[list[str]], Awaitable[None]]) -> None:
        async for events in batches:
            now = time.perf_counter()
            texts = []
            stopped = False
            for event in events:
                if stopped := not await self._accept(event):
                    break
                if event.text:
                    texts.append(event.text)
            self._time(now)
            if texts:
                await deliver(texts)
            if stopped:
                self._record.finish_reason = "length"
                return
        if self._record.finish_reason not in FINISH_REASONS:
            self._record.finish_reason = ""
            raise WorkerFailed(self._route, "ended its stream without finishing")

    async def _accept(self, event: Event) -> bool:
        """Count an event in, unless it goes past a limit. Then it is dropped whole."""
        record = self._record
        tokens, at_most = self._estimate(event.text) if event.tokens is None else self._checked(event.tokens)
        self._characters += len(event.text)
        if self._characters > MAX_CHARACTERS_A_TOKEN * (tokens.completion + 1):
            raise WorkerFailed(self._route, "sent text that it did not count")
        record.estimated = tokens != self._worker_count
        is_summary = bool(record.finish_reason) and not event.text  # its tokens have been passed on already
        within_length = tokens.completion <= min(self._lengths.asked, self._lengths.context - tokens.prompt)
        if not (within_length and await self._meter.cover(at_most)) and not is_summary:
            record.count(Tokens(tokens.prompt, record.completion_tokens, tokens.cached))
            record.stopped_by = "credit" if within_length else ""
            return False
        record.count(tokens)
        if event.finish_reason:
            record.finish_reason = event.finish_reason if event.finish_reason in FINISH_REASONS else "unknown"
        if figures := event.speculation:
            record.speculation_mode = "exact" if figures.drafted else "off"
            record.steps, record.drafted, record.accepted = figures.steps, figures.drafted, figures.accepted
        return True

    def _checked(self, count: Tokens) -> tuple[Tokens, Tokens]:
        earlier = self._worker_count
        check_fits(count.prompt, self._lengths.context)
        if count.completion < earlier.completion or count.prompt < earlier.prompt:
            raise WorkerFailed(self._route, "sent counts that fell")
        if count.completion > self._lengths.context:
            raise WorkerFailed(self._route, "counted more tokens than the context holds")
        self._worker_count = Tokens(count.prompt, count.completion, max(count.cached, earlier.cached))
        self._uncounted_chunks = self._uncounted_bytes = 0
        return self._worker_count, self._worker_count

    def _estimate(self, text: str) -> tuple[Tokens, Tokens]:
        """For a chunk with no counts: the likely ones, which are charged if none follow, and the most they can be."""
        self._uncounted_chunks += bool(text)
        self._uncounted_bytes += len(text.encode())
        counted = self._worker_count

        def plus(prompt: int, uncounted: int) -> Tokens:
            completion = max(counted.completion, min(counted.completion + uncounted, self._lengths.told))
            return Tokens(counted.prompt or prompt, completion, counted.cached)

        likely = max(self._uncounted_chunks, self._uncounted_bytes // TYPICAL_BYTES_A_TOKEN)
        return plus(self._prompt.likely, likely), plus(self._prompt.at_most, self._uncounted_bytes)

    def _time(self, now: float) -> None:
        record = self._record
        completion = record.completion_tokens
        if completion <= self._timed_tokens:
            return
        self._timed_tokens = completion
        if self._first is None:
            self._first = now, completion
            record.first_token_ms = _milliseconds(now - self._arrived)
            # If no more tokens come there is no interval to measure, and the worker's whole time has to serve.
            record.decode_ms, record.decode_tokens = _milliseconds(now - self._sent), completion
        else:
            record.decode_ms, record.decode_tokens = _milliseconds(now - self._first[0]), completion - self._first[1]


def _milliseconds(seconds: float) -> float:
    return round(seconds * 1000, 3)
