"""The site's balance sheet: the credit that all wallets together were given, and what became of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import BigIntegerField, F, QuerySet, Sum
from django.db.models.expressions import Combinable
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from draftline_billing.database import snapshot, total
from draftline_billing.ledger import purchases, statements
from draftline_billing.ledger.statements import DEBT
from draftline_billing.models import Grant, LedgerEntry, Wallet

Kind = LedgerEntry.Kind


@dataclass(frozen=True, slots=True)
class BalanceSheet:
    """The site's credit in nano-dollars by source, since it began. `given` less the next six is `outstanding`."""

    given: Counter[str]
    spent: Counter[str]  # on requests and rent, less the requests that were refunded
    expired: Counter[str]
    revoked: Counter[str]
    refunded: Counter[str]  # the credit that refunds and disputes took, or the debt that they left
    settled: Counter[str]  # what paid a debt as it arrived. The debt has the same, below zero.
    rounded: Counter[str]  # what rounding invoices to cents took
    outstanding: Counter[str]  # debt is negative

    @property
    def unspent_nanos(self) -> int:
        return self.outstanding.total() - self.outstanding[DEBT]


def read() -> BalanceSheet:
    with snapshot():
        given = _by_source(Grant.objects.filter(is_request_refund=False), F("amount_nanos"))
        outstanding = _by_source(Grant.objects.all(), F("remaining_nanos"))
        outstanding[DEBT] = -total(Wallet.objects.all(), "debt_nanos")
        taken = _taken_by_kind()
        kinds = Kind.EXPIRY, Kind.REVOCATION, Kind.REFUND, Kind.GRANT, Kind.ROUNDING
        expired, revoked, refunded, settled, rounded = (taken[kind] for kind in kinds)
        refunded.update(taken[Kind.DISPUTE])
        # What a grant lacked on arrival had paid a debt.
        settled.update(_by_source(Grant.objects.all(), F("amount_nanos")))
    # Charges are nearly all of the ledger, and are what the rest leave unexplained. The audit checks their sum.
    spent = given.copy()
    for part in (expired, revoked, refunded, settled, rounded, outstanding):
        spent.subtract(part)
    return BalanceSheet(given, spent, expired, revoked, refunded, settled, rounded, outstanding)


def sold_since(start: datetime) -> int:
    """The credit that was bought since then, less what refunds and disputes have taken of it."""
    sold = purchases.paid_grants().filter(source=Grant.Source.PURCHASE, created_at__gte=start)
    return _by_source(sold, F("amount_nanos") - F("refunded_nanos") - F("disputed_nanos")).total()


def _by_source(grants: QuerySet[Grant], nanos: Combinable) -> Counter[str]:
    return Counter(dict(grants.values_list("source").annotate(nanos=Sum(nanos))))


def _taken_by_kind() -> dict[str, Counter[str]]:
    """What each kind of entry but charges and rent took from the grants of each source, and what it left as debt."""
    # Leaving charges out by name lets the database use the index that has none.
    entries = LedgerEntry.objects.exclude(kind=Kind.CHARGE).exclude(kind=Kind.RENT)
    first_share = Cast(KT("grant_shares__0__1"), BigIntegerField())
    sourced = statements.with_source(entries.filter(grant_shares__0__isnull=False))
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for kind, source, nanos in sourced.values_list("kind", "source").annotate(nanos=Sum(first_share)):
        taken[kind][source] -= nanos
    several = entries.filter(grant_shares__1__isnull=False).values_list("kind", "grant_shares")
    others = [(kind, grant_id, nanos) for kind, shares in several for grant_id, nanos in shares[1:]]
    grants = Grant.objects.in_bulk({grant_id for _, grant_id, _ in others})
    for kind, grant_id, nanos in others:
        taken[kind][grants[grant_id].source] -= nanos
    for kind, nanos in entries.values_list("kind").annotate(Sum("amount_nanos")):
        taken[kind][DEBT] = -nanos - taken[kind].total()
    return taken
