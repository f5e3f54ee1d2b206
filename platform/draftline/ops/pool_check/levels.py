"""Measures a worker's speed at one level of concurrency."""

import asyncio
import math
import statistics
import time
from collections.abc import Sequence
from itertools import cycle
from typing import Literal

from msgspec import Struct

from draftline.core import json_codec
from draftline.ops.pool_check.report import CheckOptions, Level
from draftline.ops.pool_check.timed_client import TimedAnswer, TimedClient
from draftline.protocol.types import Message, Text
from draftline.usage.models import acceptance_length

Conversation = Sequence[Message]

LEAST_REQUESTS = 8  # at any level, so that each is timed on much the same prompts
PROMPTS: list[Conversation] = [
    [Message("user", (Text(text),))]
    for text in (
        "Write a Python function that merges two sorted lists, with a docstring and tests.",
        "Explain to a new colleague how a database index works, and when it does not help.",
        "A tank fills at 12 litres a minute and leaks 3. It holds 540. How long does it take to fill? Show each step.",
        "Write a TypeScript class for a queue with a size limit, and show how to use it.",
        "Draft a polite mail that asks a supplier for a new delivery date and gives three reasons.",
        "Write an SQL query for each customer's three latest orders, and explain it.",
        "A shop sells pens at 3 for $2. What do 48 cost, and what is the change from $50? Show each step.",
        "Compare living in a city with living in a village, point by point.",
    )
]


class _GivenMessage(Struct):
    role: Literal["system", "user", "assistant"]
    content: str
    reasoning: str = ""
    name: str = ""


def message_of(given: object, place: str) -> Message:
    """A message of a prompt file. An error names its `place`."""
    read = json_codec.convert(given, _GivenMessage, place)
    return Message(read.role, (Text(read.content),), read.reasoning, name=read.name)


async def measure(
    client: TimedClient, concurrency: int, plan: CheckOptions, prompts: Sequence[Conversation], hour_cost_nanos: int
) -> Level:
    """Time `concurrency` clients, each of which asks again as soon as it is answered."""
    upcoming, rounds = cycle(prompts), max(plan.rounds, math.ceil(LEAST_REQUESTS / concurrency))

    async def keep_asking() -> tuple[list[TimedAnswer], float]:
        started = time.perf_counter()
        answers = [await client.ask(next(upcoming), plan.max_tokens) for _ in range(rounds)]
        return answers, time.perf_counter() - started

    clients = await asyncio.gather(*(keep_asking() for _ in range(concurrency)))
    answers = [answer for its_answers, _ in clients for answer in its_answers]
    errors = [answer.error for answer in answers if answer.error]
    waits = sorted(1000 * each.first_token_seconds for each in answers if each.first_token_seconds is not None)
    speeds = [answer.tokens_per_second for answer in answers if answer.tokens_per_second]
    speed = round(statistics.median(speeds), 1) if speeds else None
    slow_wait = round(waits[math.ceil(0.9 * len(waits)) - 1], 1) if waits else None
    # Over the clients' mean time, as the worker is no longer full while the last of them finish.
    seconds = statistics.fmean(its_seconds for _, its_seconds in clients)
    total = sum(answer.tokens for answer in answers if not answer.error) / seconds
    drafts = [answer.speculation for answer in answers if answer.speculation]
    return Level(
        concurrency=concurrency,
        requests=len(answers),
        errors=len(errors),
        first_token_ms=round(statistics.median(waits), 1) if waits else None,
        slow_first_token_ms=slow_wait,
        tokens_per_second=speed,
        all_tokens_per_second=round(total, 1),
        acceptance_length=acceptance_length(sum(it.steps for it in drafts), sum(it.accepted for it in drafts)),
        cost_per_million_nanos=round(hour_cost_nanos * 1e6 / (3600 * total)) if total and hour_cost_nanos else None,
        objection=_objection(errors, slow_wait, speed, plan),
    )


def _objection(errors: Sequence[str], slow_wait_ms: float | None, speed: float | None, plan: CheckOptions) -> str:
    """Why a level does not meet the plan's limits, or an empty string."""
    if errors:
        return f"{len(errors)} requests failed. {errors[0]}"
    if slow_wait_ms is None or speed is None:
        return "It wrote nothing, or counted no tokens."
    if slow_wait_ms > 1000 * plan.max_first_token:
        return f"The slowest tenth waited over {plan.max_first_token:g} s."
    return f"A request ran at under {plan.min_speed:g} tokens a second." if speed < plan.min_speed else ""
