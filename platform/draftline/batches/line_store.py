"""The thread through which a gateway leases lines and records their ends. The ends that wait share one transaction."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from django.db import transaction

from draftline.batches import lines
from draftline.batches.lines import Attempt
from draftline.gateway.database import DatabaseThread, Work, write_turn
from draftline_billing.database import database_now

Result = TypeVar("Result")


@dataclass(slots=True)
class _Query(Work):
    run: Callable[[], Any]


@dataclass(slots=True)
class _Keep(Work):
    attempt: Attempt
    answer: bytes


@dataclass(slots=True)
class End(Work):
    """How an attempt ended. With neither an error nor a wait, its answer was stored and settled."""

    attempt: Attempt
    error: tuple[int, bytes] | None = None  # the status and the body that are the line's answer
    again_in_seconds: float | None = None


class LineStore(DatabaseThread[_Query | _Keep | End]):
    max_batch = 256
    keeps_plans = connects_at_once = False

    async def run(self, function: Callable[[], Result]) -> Result:
        result: Result = await self._submit(_Query(function))
        return result

    async def keep(self, attempt: Attempt, answer: bytes) -> bool:
        is_kept: bool = await self._submit(_Keep(attempt, answer))
        return is_kept

    async def end(self, end: End) -> None:
        await self._submit(end)

    def _do(self, batch: Sequence[_Query | _Keep | End]) -> list[Any]:
        results: list[Any] = []
        additions = lines.Additions(Counter)
        with write_turn(), transaction.atomic():
            for work in batch:
                if isinstance(work, _Keep):
                    results.append(lines.keep(work.attempt, work.answer))
                else:
                    results.append(work.run() if isinstance(work, _Query) else _record(work, additions))
            # Whatever an attempt believes, its answer may have been stored and charged.
            if ended := [work.attempt.line_id for work in batch if isinstance(work, End)]:
                lines.confirm(ended, additions)
            lines.add(additions)
        return results


def _record(end: End, additions: lines.Additions) -> bool:
    if end.error:
        lines.fail(end.attempt, *end.error, additions)
    elif end.again_in_seconds is not None:
        lines.put_back(end.attempt, database_now() + timedelta(seconds=end.again_in_seconds))
    return True
