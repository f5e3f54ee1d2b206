"""Passes a worker's output on for as long as it is paid for, and keeps the request's record."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable

from draftline.gateway.catalogue import Route
from draftline.gateway.messages import Event
from draftline.gateway.meter import Meter
from draftline.gateway.prompt_size import PromptSize, check_fits
from draftline.gateway.workers import WorkerFailed
from draftline_billing.prices import Tokens

FINISH_REASONS = ("stop", "length", "content_filter")
# Far more than any tokenizer's longest token. It bounds the text of a worker whose counts stand still.
MAX_CHARACTERS_A_TOKEN = 1024


class Relay:
    def __init__(
        self, route: Route, meter: Meter, prompt: PromptSize, *, max_tokens: int | None, context: int, arrived: float
    ) -> None:
        self._route = route
        self._meter = meter
        self._record = meter.record
        self._prompt = prompt
        self._max_tokens = max_tokens or context
        self._context = context
        self._arrived = arrived
        self._sent = time.perf_counter()
        self._first: tuple[float, int] | None = None  # when the first tokens came, and how many
        self._timed_tokens = 0
        self._worker_count = Tokens()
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
        tokens = self._running_count(event)
        record.estimated = event.tokens is None and (record.estimated or not record.prompt_tokens or bool(event.text))
        is_summary = bool(record.finish_reason) and not event.text  # its tokens have been passed on already
        within_length = tokens.completion <= min(self._max_tokens, self._context - tokens.prompt)
        if not (within_length and await self._meter.cover(tokens)) and not is_summary:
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

    def _running_count(self, event: Event) -> Tokens:
        record = self._record
        if event.tokens is None:
            # Until the worker counts, a chunk with text holds at least one token.
            completion = record.completion_tokens + bool(event.text)
            tokens = Tokens(record.prompt_tokens or self._prompt.likely, completion, record.cached_tokens)
        else:
            earlier = self._worker_count
            check_fits(event.tokens.prompt, self._context)
            if event.tokens.completion < earlier.completion or event.tokens.prompt < earlier.prompt:
                raise WorkerFailed(self._route, "sent counts that fell")
            if event.tokens.completion > self._context:
                raise WorkerFailed(self._route, "counted more tokens than the context holds")
            cached = max(event.tokens.cached, earlier.cached)
            tokens = self._worker_count = Tokens(event.tokens.prompt, event.tokens.completion, cached)
        self._characters += len(event.text)
        if self._characters > MAX_CHARACTERS_A_TOKEN * (tokens.completion + 1):
            raise WorkerFailed(self._route, "sent text that it did not count")
        return tokens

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
