"""The committer's queue, in which wallets take turns, so that one that is flooded or locked delays no other."""

import sys
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar

from draftline.gateway.database import Answer, Job, JobQueue, Work

# A wallet that was locked is tried again after a quarter of the time that it has been so, within these bounds.
LEAST_RETRY_SECONDS, MOST_RETRY_SECONDS = 0.002, 0.1


class Skipped(Enum):
    """The result of work that was left undone, and must be tried again."""

    LOCKED = "another transaction has its wallet"


@dataclass(slots=True)
class WalletWork(Work):
    wallet_id: int


AnyWork = TypeVar("AnyWork", bound=WalletWork)


@dataclass(slots=True)
class _Line(Generic[AnyWork]):
    jobs: deque[Job[AnyWork]] = field(default_factory=deque)
    locked_since: float | None = None
    ready_at: float = 0


class WalletQueue(JobQueue[AnyWork]):
    def __init__(self) -> None:
        super().__init__()
        self._lines: OrderedDict[int, _Line[AnyWork]] = OrderedDict()  # the next to be served is first
        # Only the event loop changes the first, and only the thread the second.
        self._put_by_wallet: dict[int, int] = {}
        self._finished: deque[int] = deque()
        self._size = 0

    def put(self, job: Job[AnyWork] | None) -> None:
        if job:
            self._put_by_wallet[job[0].wallet_id] = self.size_for(job[0].wallet_id) + 1
            self._size += 1
        super().put(job)

    def size(self) -> int:
        self._forget_finished()
        return self._size

    def size_for(self, wallet_id: int) -> int:
        """How many of a wallet's jobs are waiting or running."""
        self._forget_finished()
        return self._put_by_wallet.get(wallet_id, 0)

    def take(self, most: int) -> list[Job[AnyWork]]:
        while True:
            ready_at = min((line.ready_at for line in self._lines.values()), default=None)
            if ready_at is None:
                arrived = super().take(sys.maxsize)
                if not arrived:
                    return []
            else:
                arrived = self._receive(sys.maxsize, max(0, ready_at - time.monotonic()))
            for job in arrived:
                if (wallet_id := job[0].wallet_id) not in self._lines:
                    self._lines[wallet_id] = _Line()
                self._lines[wallet_id].jobs.append(job)
            if batch := self._in_turn(most):
                return batch

    def finish(self, jobs: Sequence[Job[AnyWork]], results: Sequence[Any]) -> list[Answer]:
        answers, now = [], time.monotonic()
        for job, result in zip(reversed(jobs), reversed(results), strict=True):
            line = self._lines[job[0].wallet_id]
            if result is Skipped.LOCKED:
                line.jobs.appendleft(job)
                line.locked_since = line.locked_since or now
                line.ready_at = now + min(max(LEAST_RETRY_SECONDS, (now - line.locked_since) / 4), MOST_RETRY_SECONDS)
            else:
                line.locked_since = None
                answers.append((job[1], result))
                self._finished.append(job[0].wallet_id)
        for wallet_id in {work.wallet_id for work, _ in jobs}:
            if self._lines[wallet_id].jobs:
                self._lines.move_to_end(wallet_id)
            else:
                del self._lines[wallet_id]
        return answers[::-1]

    def _in_turn(self, most: int) -> list[Job[AnyWork]]:
        """Take a job from each wallet that is ready, and go round again while there is room."""
        batch, now = list[Job[AnyWork]](), time.monotonic()
        turns = deque(line.jobs for line in self._lines.values() if line.ready_at <= now)
        while turns and len(batch) < most:
            batch.append((jobs := turns.popleft()).popleft())
            if jobs:
                turns.append(jobs)
        return batch

    def _forget_finished(self) -> None:
        while self._finished:
            wallet_id = self._finished.popleft()
            self._size -= 1
            self._put_by_wallet[wallet_id] -= 1
            if not self._put_by_wallet[wallet_id]:
                del self._put_by_wallet[wallet_id]
