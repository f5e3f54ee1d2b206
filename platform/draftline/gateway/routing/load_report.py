"""Reports this process's load on each pool and worker to SQL, for scaling, for draining and for staff."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from draftline.fleet import load
from draftline.gateway.database import Queries
from draftline.gateway.routing.pool_queue import PoolQueue, Ticket


class LoadReporter:
    def __init__(self, queries: Queries, process_id: str) -> None:
        self._queries, self._process_id = queries, process_id
        self._now: Counter[PoolQueue] = Counter()
        self._used: set[PoolQueue] = set()  # or requests shorter than a report's period would go unseen
        self._has_a_row = False

    def count(self, ticket: Ticket, *queues: PoolQueue | None) -> None:
        """Count a request's demand in these pools, and no longer in any other."""
        before, ticket.counted_in = ticket.counted_in, set(filter(None, queues))
        for queue in before - ticket.counted_in:
            self._now[queue] -= ticket.demand
        for queue in ticket.counted_in - before:
            self._now[queue] += ticket.demand
            self._used.add(queue)

    async def report(self, queues: Collection[PoolQueue]) -> None:
        self._now = +self._now
        used, self._used = self._used, set(self._now)
        pools = {
            queue.pool.name: {"running": queue.running, "queued": len(queue.waiting), "demand": self._now[queue]}
            for queue in queues
            if queue in used or queue.waiting
        }
        for queue in queues:
            if spare := queue.running_spare:
                pools.setdefault(queue.pool.name, {})["spare"] = spare
        running = {
            url: worker.busy_slots for queue in queues for url, worker in queue.workers.items() if worker.busy_slots
        }
        ejected = [worker.url for queue in queues for worker in queue.listed if worker.is_ejected]
        if (has_news := bool(pools or running or ejected)) or self._has_a_row:
            await self._queries.run(partial(load.report, self._process_id, pools, running, ejected), writes=True)
            self._has_a_row = has_news
