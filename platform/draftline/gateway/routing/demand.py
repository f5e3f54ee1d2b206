"""Tells SQL what this process is carrying, for scaling, for draining and for staff."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from draftline.fleet import load
from draftline.gateway.books import Books
from draftline.gateway.routing.lane import Lane


class Demand:
    def __init__(self, books: Books, process_id: str) -> None:
        self._books, self._process_id = books, process_id
        self._now: Counter[Lane] = Counter()
        self._used: set[Lane] = set()  # or requests shorter than a report's period would go unseen
        self._has_a_row = False

    def move(self, before: set[Lane], after: set[Lane], slots: int) -> None:
        """A request for `slots` was load on those pools, and now is on these."""
        for lane in before - after:
            self._now[lane] -= slots
        for lane in after - before:
            self._now[lane] += slots
            self._used.add(lane)

    async def report(self, lanes: Collection[Lane]) -> None:
        self._now = +self._now
        used, self._used = self._used, set(self._now)
        pools = {
            lane.pool.name: {"running": lane.running, "queued": len(lane.queue), "demand": self._now[lane]}
            for lane in lanes
            if lane in used or lane.queue
        }
        running = {
            url: worker.outstanding for lane in lanes for url, worker in lane.workers.items() if worker.outstanding
        }
        ejected = [worker.url for lane in lanes for worker in lane.listed if worker.is_ejected]
        if (has_news := bool(pools or running or ejected)) or self._has_a_row:
            await self._books.run(partial(load.report, self._process_id, pools, running, ejected))
            self._has_a_row = has_news
