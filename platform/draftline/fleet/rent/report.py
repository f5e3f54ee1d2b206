"""What an organisation rents, and each pool's hours, cost and use."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

from django.db.models import Q, QuerySet, Sum
from django.db.models.functions import TruncDate

from draftline.accounts.models import Organisation
from draftline.fleet.models import Pool
from draftline_billing.database import total
from draftline_billing.ledger import statements
from draftline_billing.prices import MS_PER_HOUR


@dataclass(frozen=True, slots=True)
class Rent:
    """Some hours of one pool, at one price."""

    pool: str
    price_nanos: int
    gpu_ms: int
    slot_ms: int
    busy_slot_ms: int
    cost_nanos: int  # of the hours that have been charged
    day: date | None = None

    @property
    def gpu_hours(self) -> float:
        return round(self.gpu_ms / MS_PER_HOUR, 4)

    @property
    def use(self) -> float | None:
        """The share of its slots that ran requests, or None if its workers do not say."""
        return round(self.busy_slot_ms / self.slot_ms, 4) if self.slot_ms else None


_SUMS = [Sum(name) for name in ("gpu_ms", "slot_ms", "busy_slot_ms", "cost_nanos")]


def pools_of(organisation: Organisation) -> QuerySet[Pool]:
    return organisation.dedicated_pools.exclude(rent_nanos=None).order_by("name")


def has_rented(organisation: Organisation) -> bool:
    return pools_of(organisation).exists() or organisation.rented_hours.exists()


def charged_since(organisation: Organisation, start: datetime) -> int:
    return total(organisation.rented_hours.filter(charged_at__gte=start), "cost_nanos")


def charged_in(organisation: Organisation, month: date) -> list[Rent]:
    """A month's rent in the ledger, by pool and price."""
    start, end = statements.bounds(month)
    hours = organisation.rented_hours.filter(charged_at__gte=start, charged_at__lt=end, cost_nanos__gt=0)
    return [
        Rent(*row) for row in hours.values_list("pool", "price_nanos").annotate(*_SUMS).order_by("pool", "price_nanos")
    ]


def by_day(organisation: Organisation, month: date) -> list[Rent]:
    """Each UTC day of a month, newest first. Its hours include the one under way, which is not yet in its cost."""
    start, end = statements.bounds(month)
    could_be = Q(charged_at=None) | Q(charged_at__gte=start)  # for the index
    hours = organisation.rented_hours.filter(could_be, starts_at__gte=start, starts_at__lt=end)
    days = hours.values_list("pool", "price_nanos").annotate(day=TruncDate("starts_at", tzinfo=UTC)).annotate(*_SUMS)
    in_order = days.order_by("-day", "pool", "price_nanos")
    return [replace(Rent(pool, price, *sums), day=day) for pool, price, day, *sums in in_order]
