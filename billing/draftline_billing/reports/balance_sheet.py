"""The site's balance sheet: the credit that all wallets together were given, and what became of it."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import BigIntegerField, F, QuerySet, Sum
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from draftline_billing.database import snapshot, total
from draftline_billing.ledger import purchases
from draftline_billing.models import Grant, LedgerEntry, Wallet
from draftline_billing.reports import statements
from draftline_billing.reports.statements import DEBT

Kind = LedgerEntry.Kind


@dataclass(frozen=True, slots=True)
class BalanceSheet:
    """The site's credit in nano-dollars by source, since it began. `given` less the next four is `outstanding`."""

    given: Counter[str]
    spent: Counter[str]  # less the requests that were refunded
    expired: Counter[str]
    revoked: Counter[str]
    refunded: Counter[str]  # the credit that refunds and disputes took, at once or by the debt that they left
    outstanding: Counter[str]  # debt is negative

    @property
    def unspent_nanos(self) -> int:
        return self.outstanding.total() - self.outstanding[DEBT]


def read() -> BalanceSheet:
    with snapshot():
        given = _by_source(Grant.objects.filter(is_request_refund=False), F("amount_nanos"))
        outstanding = _by_source(Grant.objects.all(), F("remaining_nanos"))
        outstanding[DEBT] = -total(Wallet.objects.all(), "debt_nanos")
        expired, revoked = map(_taken_by, (Kind.EXPIRY, Kind.REVOCATION))
        # What a grant lacked on arrival had paid a debt.
        refunded = _taken_by(Kind.REFUND, Kind.DISPUTE, Kind.GRANT)
        refunded.update(_by_source(Grant.objects.all(), F("amount_nanos")))
    # Charges are nearly all of the ledger, and are what the rest leave unexplained. The audit checks their sum.
    spent = given.copy()
    for part in (expired, revoked, refunded, outstanding):
        spent.subtract(part)
    return BalanceSheet(given, spent, expired, revoked, refunded, outstanding)


def sold_since(start: datetime) -> int:
    """The credit that was bought since then, less what refunds and disputes have taken of it."""
    sold = purchases.paid_grants().filter(source=Grant.Source.PURCHASE, created_at__gte=start)
    return _by_source(sold, F("amount_nanos") - F("refunded_nanos") - F("disputed_nanos")).total()


def _by_source(grants: QuerySet[Grant], nanos: Combinable) -> Counter[str]:
    return Counter(dict(grants.values_list("source").annotate(nanos=Sum(nanos))))


def _taken_by(*kinds: Kind) -> Counter[str]:
    """What these entries took from the grants of each source, and what they left as debt."""
    # Leaving charges out by name lets the database use the index that has none.
    entries = LedgerEntry.objects.exclude(kind=Kind.CHARGE).filter(kind__in=kinds)
    first_share = Cast(KT("grant_shares__0__1"), BigIntegerField())
    sourced = statements.with_source(entries.filter(grant_shares__0__isnull=False))
    taken = Counter[str](dict(sourced.values_list("source").annotate(nanos=-Sum(first_share))))
    several = entries.filter(grant_shares__1__isnull=False).values_list("grant_shares", flat=True)
    others = [share for shares in several for share in shares[1:]]
    grants = Grant.objects.in_bulk({grant_id for grant_id, _ in others})
    for grant_id, nanos in others:
        taken[grants[grant_id].source] -= nanos
    taken[DEBT] = -total(entries, "amount_nanos") - taken.total()
    return taken
