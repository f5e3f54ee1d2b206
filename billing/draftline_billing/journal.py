"""The one way that money moves: lock wallets, change them in memory, write the changes in the same transaction.

However many requests share a journal, it costs the same handful of statements and one commit.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from operator import attrgetter
from typing import Generic, TypeVar

from django.db import models, transaction
from django.db.models import Q

from draftline_billing.database import database_now, update_rows
from draftline_billing.models import Grant, Hold, LedgerEntry, Wallet

Row = TypeVar("Row", bound=models.Model)


class _Loaded(Generic[Row]):
    """Rows as they were read, so that only those that changed are written."""

    def __init__(self, *field_names: str) -> None:
        self._field_names = field_names
        self._values = attrgetter(*field_names)
        self._rows: list[tuple[Row, object]] = []

    def watch(self, row: Row) -> Row:
        self._rows.append((row, self._values(row)))
        return row

    def write(self) -> None:
        update_rows([row for row, before in self._rows if self._values(row) != before], self._field_names)


class Journal:
    def __init__(self, wallet_ids: Collection[int], hold_ids: Collection[str]) -> None:
        self._wallet_rows = _Loaded[Wallet]("balance_nanos", "reserved_nanos", "spent_nanos")
        self._grant_rows = _Loaded[Grant]("remaining_nanos")
        self._hold_rows = _Loaded[Hold]("amount_nanos", "used_nanos", "notes", "lease_ends_at", "lapsed")
        self._entries: list[LedgerEntry] = []

        # Locking in id order is what keeps two journals from deadlocking.
        locked = Wallet.objects.select_for_update(no_key=True).filter(pk__in=wallet_ids).order_by("pk")
        self.wallets = {wallet.pk: self._wallet_rows.watch(wallet) for wallet in locked}
        self.now: datetime = database_now()  # read after the wait for the locks

        self._grants: dict[int, list[Grant]] = {wallet_id: [] for wallet_id in self.wallets}
        for grant in Grant.objects.filter(wallet__in=wallet_ids, remaining_nanos__gt=0):
            self.include_grant(grant)

        named_or_overdue = Q(pk__in=hold_ids) | Q(lapsed=False, lease_ends_at__lte=self.now)
        holds = Hold.objects.filter(named_or_overdue, wallet__in=wallet_ids)
        self.holds = {hold.pk: self._hold_rows.watch(hold) for hold in holds}
        self._stored_hold_ids = set(self.holds)

    def grants(self, wallet: Wallet) -> list[Grant]:
        """The wallet's grants that have credit left, in spending order."""
        return sorted((grant for grant in self._grants[wallet.pk] if grant.remaining_nanos), key=Grant.spending_order)

    def include_grant(self, grant: Grant) -> None:
        self._grants[grant.wallet_id].append(self._grant_rows.watch(grant))

    def post(
        self,
        wallet: Wallet,
        kind: LedgerEntry.Kind,
        shares: Sequence[tuple[Grant, int]],
        *,
        key: str,
        description: str = "",
    ) -> LedgerEntry:
        """Move grants' remainders, the balance and the ledger together. Nothing else changes any of the three."""
        for grant, nanos in shares:
            grant.remaining_nanos += nanos
        amount_nanos = sum(nanos for _, nanos in shares)
        wallet.balance_nanos += amount_nanos
        entry = LedgerEntry(
            wallet_id=wallet.pk,
            kind=kind,
            amount_nanos=amount_nanos,
            balance_after_nanos=wallet.balance_nanos,
            idempotency_key=key,
            description=description,
            grant_shares=[[grant.pk, nanos] for grant, nanos in shares],
            created_at=self.now,
        )
        self._entries.append(entry)
        return entry

    def take_ended_credit(self, wallet: Wallet) -> None:
        """Take what has expired, but never what is held. Call it again whenever credit comes free."""
        for grant in self.grants(wallet):
            nanos = min(grant.remaining_nanos, wallet.available_nanos)
            if grant.has_ended(self.now) and nanos > 0:
                # A remainder only falls, so it tells the parts of one expiry apart.
                key = f"lapse:{grant.pk}:{grant.remaining_nanos}"
                self.post(wallet, LedgerEntry.Kind.EXPIRY, [(grant, -nanos)], key=key, description=grant.description)

    def _apply_what_is_due(self) -> None:
        for hold in self.holds.values():
            if not hold.lapsed and hold.lease_ends_at <= self.now:
                hold.lapsed = True
                self.wallets[hold.wallet_id].reserved_nanos -= hold.amount_nanos
        for wallet in self.wallets.values():
            self.take_ended_credit(wallet)

    def _write(self) -> None:
        if closed := self._stored_hold_ids - self.holds.keys():
            Hold.objects.filter(pk__in=closed).delete()
        Hold.objects.bulk_create(hold for hold in self.holds.values() if hold.pk not in self._stored_hold_ids)
        LedgerEntry.objects.bulk_create(self._entries)
        self._hold_rows.write()
        self._grant_rows.write()
        self._wallet_rows.write()


@contextmanager
def open_journal(wallet_ids: Collection[int], hold_ids: Collection[str] = ()) -> Iterator[Journal]:
    """Lock these wallets and load these holds of theirs. Due expiries and lapsed leases are applied first."""
    with transaction.atomic():
        journal = Journal(wallet_ids, hold_ids)
        journal._apply_what_is_due()
        yield journal
        journal._write()
