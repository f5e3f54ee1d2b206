"""What each pool earned, what its GPUs cost and how its slots were used, over whole UTC days."""

from collections import Counter, defaultdict
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import TruncDate

from draftline.core.errors import DraftlineError
from draftline.fleet.models import Pool, RentedHour, Uptime
from draftline.usage.models import PoolUse, Receipt, Rollup
from draftline_billing.database import database_now, snapshot
from draftline_billing.ledger import charges
from draftline_billing.models import Grant

DEFAULT_DAYS = 30
MAX_DAYS = 3660
_YEARS = range(2000, 2201)
_IS_DEFERRED = Q(outcome=Receipt.Outcome.DEFERRED)

Sums = dict[str, Counter[str]]  # by pool, fields of `Earnings`


class Use(NamedTuple):
    """The shares of a pool's slot time, which add up to 1."""

    live: float
    batch: float  # with flex
    idle: float


@dataclass(slots=True)
class Earnings:
    """What one pool, or all of them, earned and cost."""

    pool: str = ""
    revenue_nanos: int = 0  # from requests and rent. A refunded request earned nothing
    written_off_nanos: int = 0
    tokens: int = 0  # in and out
    gpu_seconds: float = 0
    gpu_cost_nanos: int = 0
    # The parts of the revenue and the cost that batches and flex requests brought.
    batch_revenue_nanos: int = 0
    batch_cost_nanos: int = 0
    # What its workers had, and what requests took. These leave out the days on which its slots were not recorded.
    slot_seconds: float = 0
    live_slot_ms: int = 0
    batch_slot_ms: int = 0

    @property
    def gpu_hours(self) -> float:
        return round(self.gpu_seconds / 3600, 3)

    @property
    def margin_nanos(self) -> int:
        return self.revenue_nanos - self.gpu_cost_nanos

    @property
    def margin_share(self) -> float | None:
        """The margin as a share of the revenue."""
        return round(self.margin_nanos / self.revenue_nanos, 4) if self.revenue_nanos else None

    @property
    def batch_margin_nanos(self) -> int:
        """What batches and flex added to the margin. Their only cost is the workers that a backlog called for."""
        return self.batch_revenue_nanos - self.batch_cost_nanos

    @property
    def slot_hours(self) -> float:
        return round(self.slot_seconds / 3600, 3)

    @property
    def use(self) -> Use | None:
        if not self.slot_seconds:
            return None
        # A worker with no limit can run more requests than it is counted for.
        whole_ms = max(self.slot_seconds * 1000, busy_ms := self.live_slot_ms + self.batch_slot_ms)
        live, taken = round(self.live_slot_ms / whole_ms, 4), round(busy_ms / whole_ms, 4)
        return Use(live, round(taken - live, 4), round(1 - taken, 4))

    @property
    def cost_per_million_tokens_nanos(self) -> int | None:
        return self.gpu_cost_nanos * 1_000_000 // self.tokens if self.tokens else None


@dataclass(frozen=True, slots=True)
class MarginReport:
    start: date
    end: date  # the last day in it
    pools: list[Earnings]  # by name. Requests that reached no pool are under the empty one.
    total: Earnings


def report(*, days: int | None = None, start: date | None = None, end: date | None = None) -> MarginReport:
    """The margins of the last `days` with today among them, or of the days from `start` to `end`."""
    start, end = _first_and_last(days, start, end)
    first = datetime.combine(start, time(), UTC)
    after = datetime.combine(end + timedelta(days=1), time(), UTC)
    rollups = Rollup.objects.filter(period=Rollup.Period.DAY, starts_at__gte=first, starts_at__lt=after)
    receipts = Receipt.objects.filter(rolled_up=False, settled_at__gte=first, settled_at__lt=after)
    uptimes = Uptime.objects.filter(day__range=(start, end))
    earned = {
        "revenue_nanos": Sum("cost_nanos"),
        "written_off_nanos": Sum("written_off_nanos"),
        "tokens": Sum(F("prompt_tokens") + F("completion_tokens")),
    }
    spent = {
        "gpu_seconds": Sum("gpu_seconds"),
        "gpu_cost_nanos": Sum("cost_nanos"),
        "batch_cost_nanos": Sum("backlog_cost_nanos"),
        "slot_seconds": Sum("slot_seconds"),
    }
    rented = RentedHour.objects.filter(charged_at__gte=first, charged_at__lt=after)
    sources = [(rollups, earned), (receipts.exclude(_IS_DEFERRED), earned), (uptimes, spent)]
    by_pool: Sums = defaultdict(Counter)
    # In one snapshot, or a receipt that is being rolled up could count twice or not at all.
    with snapshot():
        by_pool.update({name: Counter() for name in Pool.objects.values_list("name", flat=True)})
        for rows, sums in (*sources, (rented, {"revenue_nanos": Sum("cost_nanos")})):
            for pool, *amounts in rows.values_list("pool").annotate(**{f"sum_{name}": sums[name] for name in sums}):
                by_pool[pool].update(dict(zip(sums, amounts, strict=True)))
        _add_tiers(by_pool, PoolUse.objects.filter(day__range=(start, end)), receipts, uptimes)
        refunded = Receipt.objects.filter(request_id__in=_refunded(first), settled_at__gte=first, settled_at__lt=after)
        for pool, tier, nanos in refunded.values_list("pool", "service_tier").annotate(Sum("cost_nanos")):
            by_pool[pool]["revenue_nanos"] -= nanos
            by_pool[pool]["batch_revenue_nanos"] -= 0 if tier == Receipt.Tier.DEFAULT else nanos
    pools = [Earnings(name, **by_pool[name]) for name in sorted(by_pool) if name or any(by_pool[name].values())]
    total = Earnings("", *(sum(each[field.name] for each in by_pool.values()) for field in fields(Earnings)[1:]))
    return MarginReport(start, end, pools, total)


def _add_tiers(by_pool: Sums, uses: QuerySet[PoolUse], unrolled: QuerySet[Receipt], uptimes: QuerySet[Uptime]) -> None:
    """Add what the roll-ups do not have: each tier's slot time and revenue, and what deferred lines had done."""
    recorded = set(uptimes.filter(slot_seconds__gt=0).values_list("pool", "day").distinct())
    stored = uses.values_list("pool", "service_tier", "day", "slot_ms", "cost_nanos", "deferred_nanos")
    recent = unrolled.values_list("pool", "service_tier", TruncDate("settled_at", tzinfo=UTC)).annotate(
        Sum("slot_ms"), Sum("cost_nanos"), deferred=Sum("written_off_nanos", filter=_IS_DEFERRED, default=0)
    )
    for pool, tier, day, slot_ms, cost_nanos, deferred_nanos in (*stored, *recent):
        taken_ms = slot_ms if (pool, day) in recorded else 0
        if tier == Receipt.Tier.DEFAULT:
            by_pool[pool].update(live_slot_ms=taken_ms)
        else:
            by_pool[pool].update(batch_slot_ms=taken_ms, batch_revenue_nanos=cost_nanos)
        by_pool[pool]["written_off_nanos"] += deferred_nanos


def _refunded(since: datetime) -> set[str]:
    """The ids of the requests that have been refunded since then, and of some earlier ones."""
    refunds = Grant.objects.filter(is_request_refund=True, created_at__gte=since)
    return set[str]().union(*map(charges.all_refunded, refunds.values_list("wallet", flat=True).distinct()))


def _first_and_last(days: int | None, start: date | None, end: date | None) -> tuple[date, date]:
    if days is not None and (start or end):
        raise DraftlineError("Give a number of days, or a start and an end, not both.", param="days")
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise DraftlineError(f"Give from 1 to {MAX_DAYS} days.", param="days")
    for param, day in (("start", start), ("end", end)):
        if day and day.year not in _YEARS:
            raise DraftlineError(f"Give a day between the years {_YEARS[0]} and {_YEARS[-1]}.", param=param)
    end = end or database_now().astimezone(UTC).date()
    start = start or end - timedelta(days=(days or DEFAULT_DAYS) - 1)
    if end < start:
        raise DraftlineError(f"The range would end on {end}, before its start. Give an earlier start.", param="start")
    return start, end
