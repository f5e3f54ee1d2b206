"""Sends a worker one request, and times its answer."""

import secrets
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from draftline.core.errors import DraftlineError
from draftline.fleet.models import Pool
from draftline.protocol.types import DraftCounts, Message, Request, StreamEvent, Toolbox
from draftline.protocol.worker import bodies
from draftline.protocol.worker.client import WorkerClient
from draftline.protocol.worker.upstream import Upstream


@dataclass(slots=True)
class TimedAnswer:
    error: str = ""
    finish_reason: str = ""
    calls: dict[int, list[str]] = field(default_factory=dict)  # each one's name and arguments
    tokens: int = 0
    first_token_seconds: float | None = None
    tokens_per_second: float | None = None
    speculation: DraftCounts | None = None


@dataclass(frozen=True, slots=True)
class TimedClient:
    workers: WorkerClient
    upstream: Upstream
    pool: Pool

    async def ask(self, messages: Sequence[Message], max_tokens: int, toolbox: Toolbox | None = None) -> TimedAnswer:
        request = Request(
            model=self.upstream.served_model,
            messages=messages,
            toolbox=toolbox or Toolbox(),
            sampling=self.pool.default_parameters,
            thinking=False if toolbox and self.pool.thinking_switch else None,  # or a call could be minutes away
        )
        prompts = bodies.prompts(request, self.pool.thinking_switch)
        # A salt of its own, so that no prompt is found in the cache.
        fields = bodies.generation(request, prompts, secrets.token_hex(16)) | {"max_tokens": max_tokens}
        answer, started, arrivals = TimedAnswer(), time.perf_counter(), list[tuple[float, int]]()
        try:
            async with aclosing(self.workers.generate(self.upstream, request, fields)) as batches:
                async for events in batches:
                    for event in events:
                        _add(answer, event)
                    if any(event.size for event in events):
                        arrivals.append((time.perf_counter(), answer.tokens))
        except DraftlineError as error:
            answer.error = error.message
        answer.error = answer.error or ("" if answer.finish_reason else "Its stream ended with no finish reason.")
        if arrivals and not answer.error:
            (first_at, at_first), (last_at, _) = arrivals[0], arrivals[-1]
            answer.first_token_seconds = first_at - started
            has_pace = last_at > first_at and answer.tokens > at_first
            tokens, since = (answer.tokens - at_first, first_at) if has_pace else (answer.tokens, started)
            answer.tokens_per_second = tokens / (last_at - since)
        return answer


def _add(answer: TimedAnswer, event: StreamEvent) -> None:
    for delta in event.calls:
        answer.calls.setdefault(delta.index, [delta.name, ""])[1] += delta.arguments
    answer.finish_reason = event.finish_reason or answer.finish_reason
    answer.tokens = max(answer.tokens, event.tokens.completion if event.tokens else 0)
    answer.speculation = event.speculation or answer.speculation
