"""Which of a model's pools a call tries, and in what order."""

from collections.abc import Sequence
from typing import NamedTuple

from draftline.gateway.routing.pool_queue import PoolQueue, Ticket


class PoolChoice(NamedTuple):
    queues: Sequence[PoolQueue]  # empty if there is nothing even to wait for
    meant_for: PoolQueue | None  # the pool that counts it as demand for scaling, wherever it runs
    reserve: PoolQueue | None  # a fallback pool that scales, and also counts it while it waits


def choose_pools(queues: Sequence[PoolQueue], ticket: Ticket, draw: float) -> PoolChoice:
    """Order a model's pools for one request. `draw` is a random number from 0 to 1, kept while the request waits."""
    first = [queue for queue in queues if not queue.pool.is_fallback] or queues
    healthy = [queue for queue in queues if queue.balancer.is_healthy and queue.can_serve(ticket)]
    serving = [queue for queue in first if queue in healthy]
    kept = next((queue for queue in serving if ticket.preferred in queue.balancer.in_rotation), None)
    meant_for = kept or _drawn([queue for queue in first if queue in serving or queue.expects_a_worker], draw)
    home = meant_for if meant_for in serving else _drawn(serving, draw)
    # A full pool spills into one of at least its weight, so a canary never gets more than its share that way.
    peers = [queue for queue in serving if home and queue is not home and queue.pool.weight >= home.pool.weight]
    chosen = [*filter(None, [home]), *peers, *(queue for queue in healthy if queue not in first)]
    if not chosen:
        chosen = [queue for queue in queues if queue.can_serve(ticket)]
    reserve = next((queue for queue in queues if queue not in first and queue.expects_a_worker), None)
    if not chosen:  # a worker will come for it
        chosen = [queue for queue in (meant_for, reserve) if queue and not queue.balancer.in_rotation]
    return PoolChoice(chosen, meant_for, reserve)


def _drawn(queues: Sequence[PoolQueue], draw: float) -> PoolQueue | None:
    weights = [queue.pool.weight or 1 for queue in queues]  # one of no weight is here only through a pin
    left = draw * sum(weights)
    for queue, weight in zip(queues, weights, strict=True):
        if (left := left - weight) < 0:
            return queue
    return None
