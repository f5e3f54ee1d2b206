"""What all wallets together were given, and what became of it."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, QuerySet, Sum
from django.db.models.expressions import Combinable

from draftline_billing import purchases, statements
from draftline_billing.database import snapshot, total
from draftline_billing.models import Grant, LedgerEntry, Wallet
from draftline_billing.sources import DEBT


@dataclass(frozen=True, slots=True)
class Position:
    """Nano-dollars by source, since the site began. What was given, less the next four, is what is outstanding."""

    given: Counter[str]
    spent: Counter[str]  # less the requests that were refunded
    expired: Counter[str]
    revoked: Counter[str]
    refunded: Counter[str]  # or disputed
    outstanding: Counter[str]  # debt is negative

    @property
    def unspent_nanos(self) -> int:
        return self.outstanding.total() - self.outstanding[DEBT]


def read() -> Position:
    with snapshot():
        given = _by_source(Grant.objects.filter(is_request_refund=False), F("amount_nanos"))
        refunded = _by_source(Grant.objects.all(), F("refunded_nanos") + F("disputed_nanos"))
        outstanding = _by_source(Grant.objects.all(), F("remaining_nanos"))
        outstanding[DEBT] = -total(Wallet.objects.all(), "debt_nanos")
        expired, revoked = map(_taken_by, (LedgerEntry.Kind.EXPIRY, LedgerEntry.Kind.REVOCATION))
    # Charges are nearly all of the ledger, and are what the rest leave unexplained. The audit checks their sum.
    spent = given.copy()
    for part in (expired, revoked, refunded, outstanding):
        spent.subtract(part)
    return Position(given, spent, expired, revoked, refunded, outstanding)


def sold_since(start: datetime) -> int:
    """Less what refunds and disputes have taken of it."""
    sold = purchases.paid_grants().filter(source=Grant.Source.PURCHASE, created_at__gte=start)
    return _by_source(sold, F("amount_nanos") - F("refunded_nanos") - F("disputed_nanos")).total()


def _by_source(grants: QuerySet[Grant], nanos: Combinable) -> Counter[str]:
    return Counter(dict(grants.values_list("source").annotate(nanos=Sum(nanos))))


def _taken_by(kind: LedgerEntry.Kind) -> Counter[str]:
    # Leaving charges out by name lets the database use the index that has none.
    entries = LedgerEntry.objects.exclude(kind=LedgerEntry.Kind.CHARGE).filter(kind=kind)
    return Counter({source: -nanos for source, nanos in statements.by_source(entries).items()})
