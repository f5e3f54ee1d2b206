"""Each model's state and history, for the public status page. It shows shares and speeds, never traffic's volume."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from django.core.cache import cache
from django.db.models import Count, Q, Sum
from django.db.models.functions import TruncDate
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.catalogue.listing import ListedModel
from draftline.fleet import load, lookups
from draftline.fleet.models import Pool, Worker
from draftline.reports import sums
from draftline.usage import totals
from draftline.usage.models import Receipt, Rollup

HISTORY_DAYS, SPEED_DAYS = 30, 7
_CACHED_AS, _FRESH_SECONDS = "records-by-model-id", 60
_UNHEALTHY = ("ejected", "silent")


@dataclass(slots=True)
class ModelHistory:
    """A model's recent availability and speed on the shared pools."""

    served: dict[date, float] = field(default_factory=dict)  # the share of a UTC day's requests that we did not fail
    served_share: float | None = None
    tokens_per_second: float | None = None  # the median request's
    first_token_ms: float | None = None
    acceptance_length: float | None = None


def states(listed: Sequence[ListedModel]) -> dict[str, str]:
    """By model: operational, degraded, asleep (it starts a worker on demand) or down."""
    now, statuses = load.read(), defaultdict(list)
    for worker in lookups.live_workers(Worker.State.values):
        status = now.status(worker)
        statuses[worker.pool_id].append("ejected" if status == "ready" and worker.problem else status)
    return {
        each.model.name: _state(each.pools, [s for pool in each.pools for s in statuses[pool.pk]]) for each in listed
    }


def histories() -> dict[int, ModelHistory]:
    """Each model's history, by its id. Any visitor can ask, so it is cached for a minute."""
    found: dict[int, ModelHistory] | None = cache.get(_CACHED_AS)
    if found is None:
        today = totals.period_start(timezone.now(), Rollup.Period.DAY)
        cache.set(_CACHED_AS, found := _histories(today), _FRESH_SECONDS)
    return found


def _state(pools: Sequence[Pool], statuses: Sequence[str]) -> str:
    is_unhealthy = any(status in _UNHEALTHY for status in statuses)
    if "ready" in statuses:
        return "degraded" if is_unhealthy else "operational"
    return "asleep" if not is_unhealthy and any(pool.max_workers and not pool.min_workers for pool in pools) else "down"


def _histories(today: datetime) -> dict[int, ModelHistory]:
    since = today - timedelta(days=HISTORY_DAYS - 1)
    days = Rollup.objects.filter(_on_shared_pools("starts_at", since), period=Rollup.Period.DAY)
    failed = Receipt.objects.filter(_on_shared_pools("settled_at", since), outcome=Receipt.Outcome.FAILED)
    by_day = failed.filter(rolled_up=True).values_list("model_id", TruncDate("settled_at")).annotate(Count("pk"))
    failures = Counter({(model, day): count for model, day, count in by_day})
    found: dict[int, ModelHistory] = defaultdict(ModelHistory)
    asked, served = Counter[int](), Counter[int]()
    for model, starts_at, requests in days.values_list("model_id", "starts_at").annotate(Sum("requests")):
        good = max(0, requests - failures[model, starts_at.date()])
        found[model].served[starts_at.date()] = good / requests
        asked[model], served[model] = asked[model] + requests, served[model] + good
        found[model].served_share = served[model] / asked[model]
    recent = sums.RollupRange(Rollup.Period.DAY, today - timedelta(days=SPEED_DAYS - 1), today + timedelta(days=1))
    for _, (model,), lately in sums.by_range(days, [recent], "model_id"):
        history = found[model]
        history.tokens_per_second = lately.median_tokens_per_second
        history.first_token_ms = lately.median_first_token_ms
        history.acceptance_length = lately.acceptance_length
    return dict(found)


def _on_shared_pools(time_field: str, since: datetime) -> Q:
    """A filter for traffic on shared pools. A dedication that ended, by the audit log, counts to that day's end."""
    dedicated = Q(pool__in=Pool.objects.exclude(dedicated_to=None).values("name"))
    ended = Q(action="pool.removed", details__has_key="dedicated_to")
    ended |= Q(action="pool.changed", details__changes__has_key="dedicated_to")
    for event in AuditEvent.objects.filter(ended, organisation=None, created_at__gte=since):
        until = totals.period_start(event.created_at, Rollup.Period.DAY) + timedelta(days=1)
        dedicated |= Q(pool=event.details["name"], **{f"{time_field}__lt": until})
    return Q(**{f"{time_field}__gte": since}) & ~dedicated
