"""Runs the work that grows with a caller's input where it holds up nobody else.

Small work runs on the event loop. Larger work has a thread, and the largest has another, so that an agent's long
prompt never waits for a body of 16 MiB.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypeVar

import msgspec

from draftline.core.lanes import Lane

# Weights, in bytes of text. A million take about 10 ms.
LARGE = 100_000
LARGEST = 2_000_000
_WEIGHT_OF_A_VALUE = 100
WEIGHT_OF_AN_ITEM = 10 * _WEIGHT_OF_A_VALUE
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_WORK_SECONDS = 0.002  # between rests

Result = TypeVar("Result")


def weight_of(body: bytes) -> int:
    """About how much work a body is. Parsing's time goes more by its values than by its bytes."""
    if len(body) > LARGEST:
        return len(body)
    return len(body) + _WEIGHT_OF_A_VALUE * len(body.translate(None, _NOT_MARKS))


class LargeWork:
    def __init__(self) -> None:
        self._lanes = [Lane("large bodies", slots=1, most_waiting=1024, wait_seconds=30) for _ in range(2)]
        self._answer_lanes = [Lane("answers", slots=1, most_waiting=sys.maxsize, wait_seconds=None) for _ in range(2)]
        self._threads = [ThreadPoolExecutor(1, "large"), ThreadPoolExecutor(1, "largest")]

    def turn(self, caller: Hashable, weight: int) -> AbstractAsyncContextManager[None]:
        """The caller's turn at the thread for this weight."""
        return self._lanes[weight > LARGEST].slot(caller) if weight > LARGE else nullcontext()

    async def run(self, weight: int, work: Callable[[], Result]) -> Result:
        if weight <= LARGE:
            return work()
        loop = asyncio.get_running_loop()
        if weight <= LARGEST:
            return await loop.run_in_executor(self._threads[0], work)
        return await loop.run_in_executor(self._threads[1], _with_rests, work)

    async def write(self, caller: Hashable, weight: int, work: Callable[[], Result]) -> Result:
        """Write an answer in the caller's turn. It has been paid for, so it is never refused."""
        if weight <= LARGE:
            return work()
        async with self._answer_lanes[weight > LARGEST].slot(caller):
            return await self.run(weight, work)

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)


def _with_rests(work: Callable[[], Result]) -> Result:
    """Run work that rests for as long as it has run.

    A thread alone is no help: a call into C keeps the GIL, and the event loop would get only one step between two such
    calls. A profiling hook is the one place that lies between any two of them.
    """
    rested_at = time.perf_counter()

    def rest_if_due(*_: object) -> None:
        nonlocal rested_at
        if (worked := time.perf_counter() - rested_at) > _WORK_SECONDS:
            time.sleep(worked)
            rested_at = time.perf_counter()

    sys.setprofile(rest_if_due)
    try:
        return work()
    finally:
        sys.setprofile(None)


def bytes_in_memory(value: object) -> int:
    """The memory that plain data takes, which for a parsed body can be ten times its text. It may have no cycle."""
    size = 0
    values: list[Any] = [value]
    while values:
        each = values.pop()
        size += sys.getsizeof(each)
        if isinstance(each, msgspec.Raw):
            size += len(each)
        elif isinstance(each, dict):
            values += [*each, *each.values()]
        elif isinstance(each, list | tuple):
            values += each
        elif isinstance(each, msgspec.Struct):
            values += msgspec.structs.astuple(each)
        elif hasattr(each, "__dict__"):
            values.append(vars(each))
    return size
