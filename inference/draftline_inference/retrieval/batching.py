"""Runs the inputs of concurrent requests together, in passes over inputs of about one length."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from draftline_inference.retrieval.model import Floats, Row
from draftline_inference.worker.errors import ApiError, overloaded

logger = logging.getLogger(__name__)


class PassLimits(NamedTuple):
    tokens: int  # with padding. It bounds how long a new request waits for its turn
    padding_tokens: int  # about the fixed cost of a pass: beyond it, a second pass is cheaper than more padding


CPU_LIMITS, GPU_LIMITS = PassLimits(1024, 64), PassLimits(16384, 4096)


@dataclass(eq=False)
class _Job:
    rows: dict[int, Row]  # those that have yet to run, by index
    done: asyncio.Future[None]
    outputs: dict[int, Floats] = field(default_factory=dict)


class _Entry(NamedTuple):
    job: _Job
    place: int
    row: Row


class Batcher:
    """Gives one thread a pass at a time. Requests take turns, and others' inputs fill up each pass."""

    def __init__(self, run: Callable[[Sequence[Row]], Floats], limits: PassLimits, max_concurrency: int) -> None:
        self._run, self._limits, self._max_concurrency = run, limits, max_concurrency
        self._thread = ThreadPoolExecutor(1, "model")
        self._jobs: list[_Job] = []  # in the order of their turns
        self._passing: asyncio.Task[None] | None = None
        self._is_stopped = False
        self.passes = self.tokens = 0

    @property
    def running(self) -> int:
        return min(len(self._jobs), self._max_concurrency)

    async def run(self, rows: Sequence[Row]) -> Floats:
        """The model's output for each row. If this is cancelled, the rows that have not started are dropped."""
        if self._is_stopped:
            raise overloaded()
        job = _Job(dict(enumerate(rows)), asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if self._passing is None or self._passing.done():
            self._passing = asyncio.create_task(self._run_passes())
        try:
            await job.done
        finally:
            self._end(job)
        return np.stack([job.outputs[index] for index in range(len(rows))])

    def stop(self) -> None:
        """End every open request with an error. The thread ends after the pass that it is in."""
        self._is_stopped = True
        for job in list(self._jobs):
            self._end(job, overloaded())
        self._thread.shutdown(wait=False)

    async def _run_passes(self) -> None:
        loop = asyncio.get_running_loop()
        while self._jobs:
            first = self._jobs[0]
            batch = next(each for each in self._batches() if any(entry.job is first for entry in each))
            try:
                outputs = await loop.run_in_executor(self._thread, self._run, [entry.row for entry in batch])
            except Exception:
                logger.exception("A pass failed")
                for entry in batch:
                    self._end(entry.job, ApiError(500, "worker_failed", "The model failed. Its log has the cause."))
                continue
            self.passes += 1
            for (job, place, row), output in zip(batch, outputs, strict=True):
                self.tokens += row.length
                job.outputs[place] = output
                del job.rows[place]
                if not job.rows:
                    self._end(job)
            if first in self._jobs:
                self._jobs.remove(first)
                self._jobs.insert(self._max_concurrency - 1, first)  # last of those that run

    def _batches(self) -> Iterator[list[_Entry]]:
        """All that the running requests have left, longest first, cut into passes."""
        running = islice(self._jobs, self._max_concurrency)
        entries = [_Entry(job, place, row) for job in running for place, row in job.rows.items()]
        batch: list[_Entry] = []
        width = padding = 0
        for entry in sorted(entries, key=lambda entry: -entry.row.length):
            padding += width - entry.row.length
            if batch and (padding > self._limits.padding_tokens or (len(batch) + 1) * width > self._limits.tokens):
                yield batch
                batch = []
            if not batch:
                width, padding = entry.row.length, 0
            batch.append(entry)
        yield batch

    def _end(self, job: _Job, error: ApiError | None = None) -> None:
        if job in self._jobs:
            self._jobs.remove(job)
        if job.done.done():
            return
        if error:
            job.done.set_exception(error)
        else:
            job.done.set_result(None)
