"""A wallet's statement for each UTC month, read from the ledger. A month is named by its first day."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.db.models import BigIntegerField, F, OuterRef, QuerySet, Subquery, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from draftline_billing.database import snapshot, utc_today
from draftline_billing.ledger import wallets
from draftline_billing.ledger.budgets import span
from draftline_billing.models import Budget, Grant, LedgerEntry, Wallet

DEBT = "debt"  # what no grant paid for or received
OPENING, CLOSING = "opening", "closing"


@dataclass(frozen=True, slots=True)
class MonthBalances:
    month: date
    is_open: bool  # the month has not ended, so its closing balance is the balance so far
    opening_nanos: int
    closing_nanos: int


@dataclass(frozen=True, slots=True)
class LedgerMonth(MonthBalances):
    """A month's movements. The opening balance plus every amount is the closing one; what took credit is negative."""

    credits_by_source: dict[str, int]
    request_refunds_by_source: dict[str, int]  # a part of those credits, so not to be added again
    others_by_kind: dict[str, int]  # each kind of ledger entry but grants


def parse_month(text: str) -> date | None:
    match = re.fullmatch(r"(2[0-9]{3})-(0[1-9]|1[0-2])", text)
    return date(int(match[1]), int(match[2]), 1) if match else None


def months(wallet_id: int) -> list[date]:
    """The months that have a statement, newest first: from this one back to that of the wallet's first entry."""
    entries = LedgerEntry.objects.filter(wallet=wallet_id).order_by("created_at")
    return months_since(entries.values_list("created_at", flat=True).first())


def last_month() -> date:
    return (utc_today().replace(day=1) - timedelta(days=1)).replace(day=1)


def months_since(first_at: datetime | None) -> list[date]:
    found = [utc_today().replace(day=1)]
    while first_at and first_at < start_of(found[-1]):
        found.append((found[-1] - timedelta(days=1)).replace(day=1))
    return found


def summaries(wallet_id: int, wanted: Sequence[date]) -> list[MonthBalances]:
    """These months' opening and closing balances. Each costs an index look-up, however long the ledger is."""
    wallets.read(wallet_id)  # applies due expiries, so that an open month closes at the balance shown elsewhere
    with snapshot():
        today = utc_today()
        balances = {edge: last_entry_before(wallet_id, edge)[1] for edge in {*wanted, *map(month_after, wanted)}}
    return [
        MonthBalances(month, today < month_after(month), balances[month], balances[month_after(month)])
        for month in wanted
    ]


def read(wallet_id: int, month: date) -> LedgerMonth:
    """A month's movements as stored. It applies no due expiry, so it can be part of a larger snapshot."""
    with snapshot():
        opening_id, opening_nanos = last_entry_before(wallet_id, month)
        closing_id, closing_nanos = last_entry_before(wallet_id, month_after(month))
        # Balances follow the order of ids. Cutting by id keeps the sum exact even if the clock stepped back.
        entries = LedgerEntry.objects.filter(wallet=wallet_id, pk__gt=opening_id, pk__lte=closing_id)
        # Charges are nearly all of a ledger, and are what the rest leave unexplained. The audit checks their sum.
        entries = entries.exclude(kind=LedgerEntry.Kind.CHARGE)
        by_kind = dict(entries.values_list("kind").annotate(nanos=Sum("amount_nanos")))
        by_kind[LedgerEntry.Kind.CHARGE] = closing_nanos - opening_nanos - sum(by_kind.values())
        credits = entries.filter(kind=LedgerEntry.Kind.GRANT)
        added, given_back = _sums_by_source(credits), _sums_by_source(credits, is_request_refund=True)
        is_open = utc_today() < month_after(month)
    return LedgerMonth(
        month,
        is_open,
        opening_nanos,
        closing_nanos,
        {source: added.get(source, 0) for source in Grant.Source.values},
        {source: given_back.get(source, 0) for source in Grant.Source.values},
        {kind: by_kind.get(kind, 0) for kind in LedgerEntry.Kind.values if kind != LedgerEntry.Kind.GRANT},
    )


def debt_paid(wallet_id: int, month: date) -> dict[str, int]:
    """By source, the part of a month's new credit that went to pay a debt."""
    ids = last_entry_before(wallet_id, month)[0] + 1, last_entry_before(wallet_id, month_after(month))[0]
    entries = LedgerEntry.objects.filter(wallet=wallet_id, pk__range=ids).exclude(kind=LedgerEntry.Kind.CHARGE)
    paid = Sum(F("amount_nanos") - Cast(KT("grant_shares__0__1"), BigIntegerField()))
    return dict(with_source(entries.filter(kind=LedgerEntry.Kind.GRANT)).values_list("source").annotate(nanos=paid))


def with_source(entries: QuerySet[LedgerEntry], **conditions: bool) -> QuerySet[Any]:
    """The entries, each annotated with the `source` of the first grant that it moved."""
    return entries.annotate(
        grant_id=Cast(KT("grant_shares__0__0"), BigIntegerField()),
        source=Subquery(Grant.objects.filter(pk=OuterRef("grant_id"), **conditions).values("source")),
    )


def start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def bounds(month: date) -> tuple[datetime, datetime]:
    """The first moment of a month, and of the next."""
    return start_of(month), start_of(month_after(month))


def month_after(month: date) -> date:
    return span(Budget.Period.MONTHLY, month)[1]


def movements_by_source(wallet_id: int, month: date) -> dict[str, Counter[str]]:
    """For the opening balance, each kind of ledger entry and the closing balance: nano-dollars by source."""
    with snapshot():
        grants = Grant.objects.filter(wallet=wallet_id)
        source_of = dict(grants.values_list("pk", "source"))
        closing = Counter(dict(grants.values_list("source").annotate(Sum("remaining_nanos"))))
        closing[DEBT] = -Wallet.objects.get(pk=wallet_id).debt_nanos
        opening_id, closing_id = (last_entry_before(wallet_id, it)[0] for it in (month, month_after(month)))
        entries = LedgerEntry.objects.filter(wallet=wallet_id)
        # Grants know only their remainders of now, so the later entries are undone.
        for _, grant_id, nanos in _shares(entries.filter(pk__gt=closing_id)):
            closing[source_of.get(grant_id, DEBT)] -= nanos
        by_kind: dict[str, Counter[str]] = defaultdict(Counter)
        opening = closing.copy()
        for kind, grant_id, nanos in _shares(entries.filter(pk__gt=opening_id, pk__lte=closing_id)):
            by_kind[kind][source_of.get(grant_id, DEBT)] += nanos
            opening[source_of.get(grant_id, DEBT)] -= nanos
    return {OPENING: opening, **{kind: by_kind[kind] for kind in LedgerEntry.Kind.values}, CLOSING: closing}


def _sums_by_source(entries: QuerySet[LedgerEntry], **conditions: bool) -> dict[str, int]:
    """The sums of entries that each moved one grant, of those grants that meet the conditions."""
    return dict(with_source(entries, **conditions).values_list("source").annotate(nanos=Sum("amount_nanos")))


def last_entry_before(wallet_id: int, month: date) -> tuple[int, int]:
    """The id of the last entry before a month, and the balance that it left."""
    earlier = LedgerEntry.objects.filter(wallet=wallet_id, created_at__lt=start_of(month))
    return earlier.order_by("-created_at", "-pk").values_list("pk", "balance_after_nanos").first() or (0, 0)


def _shares(entries: QuerySet[LedgerEntry]) -> Iterator[tuple[str, int, int]]:
    """Each entry's kind, grant and amount. Nearly every entry moves one grant, and the database adds those up."""
    first_grant, first_share = (Cast(KT(f"grant_shares__0__{index}"), BigIntegerField()) for index in (0, 1))
    summed = entries.values_list("kind", first_grant).annotate(whole=Sum("amount_nanos"), part=Sum(first_share))
    has_more = False
    for kind, grant_id, whole_nanos, share_nanos in summed:
        yield kind, grant_id, share_nanos or 0
        yield kind, 0, whole_nanos - (share_nanos or 0)
        has_more |= whole_nanos != share_nanos
    if has_more:
        for kind, shares in entries.filter(grant_shares__1__isnull=False).values_list("kind", "grant_shares"):
            for grant_id, nanos in shares[1:]:
                yield from ((kind, grant_id, nanos), (kind, 0, -nanos))
