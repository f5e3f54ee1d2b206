"""The journal: it locks wallets, changes them in memory, and writes the changes in the same transaction.

Money moves in no other way. However many requests share a journal, it costs the same handful of statements and one
commit.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from operator import attrgetter
from typing import Generic, TypeVar

from django.db import models, transaction
from django.db.models import F, Q, Sum
from django.db.models.functions import Least

from draftline_billing import stripe_mode
from draftline_billing.database import database_now, execute, insert_rows, select_rows, update_rows
from draftline_billing.ledger.budgets import BudgetTracker
from draftline_billing.models import Grant, Hold, LedgerEntry, Wallet

Kind = LedgerEntry.Kind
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
    """Locked wallets with their grants, holds and budgets, changed in memory until `open_journal` writes them."""

    def __init__(self, wallet_ids: Collection[int], hold_ids: Collection[str], spenders: Collection[str]) -> None:
        self._wallet_rows = _Loaded[Wallet](
            "balance_nanos", "reserved_nanos", "spent_nanos", "debt_nanos", "taken_back_nanos"
        )
        self._grant_rows = _Loaded[Grant]("remaining_nanos", "revoked_at", "refunded_nanos", "disputed_nanos")
        self._hold_rows = _Loaded[Hold]("amount_nanos", "used_nanos", "notes", "lease_ends_at", "lapsed")
        self._entries: list[LedgerEntry] = []

        locked = select_rows(Wallet, "id IN %s", wallet_ids, lock=True)
        self.wallets = {wallet.pk: self._wallet_rows.watch(wallet) for wallet in locked}
        self.now: datetime = database_now()  # read after the wait for the locks

        self._grants: dict[int, dict[int, Grant]] = {wallet_id: {} for wallet_id in self.wallets}
        for grant in select_rows(Grant, "wallet_id IN %s AND remaining_nanos > 0", wallet_ids):
            self._include(grant)

        named_or_overdue = "wallet_id IN %s AND (id IN %s OR (NOT lapsed AND lease_ends_at <= %s))"
        holds = select_rows(Hold, named_or_overdue, wallet_ids, hold_ids, self.now)
        self.holds = {hold.pk: self._hold_rows.watch(hold) for hold in holds}
        self._stored_hold_ids = set(self.holds)
        self._wallets_with_all_holds: set[int] = set()
        self.budgets = BudgetTracker(wallet_ids, {*spenders, *(hold.spender for hold in self.holds.values())})

    def grants(self, wallet: Wallet) -> list[Grant]:
        """The wallet's grants that have credit left, in spending order."""
        unspent = (grant for grant in self._grants[wallet.pk].values() if grant.remaining_nanos)
        return sorted(unspent, key=Grant.spending_order)

    def grant(self, grant_id: int) -> Grant:
        """Any grant of a locked wallet, spent or not, as the journal has it."""
        for grants in self._grants.values():
            if grant_id in grants:
                return grants[grant_id]
        return self._include(Grant.objects.get(pk=grant_id, wallet__in=self.wallets))

    def reserve(self, hold: Hold, nanos: int, *, spent_nanos: int = 0) -> None:
        """Add `nanos`, which may be negative, to what a hold reserves in its wallet and its budgets."""
        wallet = self.wallets[hold.wallet_id]
        wallet.reserved_nanos += nanos
        wallet.spent_nanos += spent_nanos
        self.budgets.count(hold, held_nanos=nanos, spent_nanos=spent_nanos)

    def credit(self, wallet: Wallet, kind: Kind, nanos: int, grant: Grant, *, key: str, description: str) -> None:
        """Add credit to a wallet. It pays any debt first, and the rest goes in the grant."""
        self._post(wallet, kind, nanos, [(grant, nanos - min(nanos, wallet.debt_nanos))], key, description)

    def debit(
        self, wallet: Wallet, kind: Kind, nanos: int, payers: Sequence[Grant], *, key: str, description: str
    ) -> None:
        """Take credit from these grants in turn. What they lack becomes debt, as only a refund or dispute can cause."""
        shares, owed_nanos = [], nanos
        for grant in payers:
            if share := min(owed_nanos, grant.remaining_nanos):
                shares.append((grant, -share))
                owed_nanos -= share
        self._post(wallet, kind, -nanos, shares, key, description)

    def take_ended_credit(self, wallet: Wallet) -> None:
        """Remove the credit that has expired or been revoked, except what requests running by then still hold.

        Call it again whenever credit comes free.
        """
        for grant in self._grants[wallet.pk].values():
            if grant.is_void and not grant.has_ended(self.now):
                grant.revoked_at = self.now
        kept_nanos = 0
        for grant in self.grants(wallet):
            if not grant.has_ended(self.now):
                continue
            earlier = (hold for hold in self._open_holds(wallet) if not grant.has_ended(hold.created_at))
            held_nanos = max(0, sum(hold.amount_nanos for hold in earlier) - kept_nanos)
            nanos = min(grant.remaining_nanos - held_nanos, wallet.available_nanos)
            if nanos > 0:
                kind = Kind.REVOCATION if grant.revoked_at else Kind.EXPIRY
                key = f"{kind}:{grant.pk}:{uuid.uuid4().hex}"
                self.debit(wallet, kind, nanos, [grant], key=key, description=grant.description)
            kept_nanos += grant.remaining_nanos

    def _open_holds(self, wallet: Wallet) -> list[Hold]:
        if wallet.pk not in self._wallets_with_all_holds:
            self._wallets_with_all_holds.add(wallet.pk)
            for hold in Hold.objects.filter(wallet=wallet, lapsed=False).exclude(pk__in=self._stored_hold_ids):
                self.holds[hold.pk] = self._hold_rows.watch(hold)
                self._stored_hold_ids.add(hold.pk)
        return [hold for hold in self.holds.values() if hold.wallet_id == wallet.pk and not hold.lapsed]

    def _post(
        self, wallet: Wallet, kind: Kind, nanos: int, shares: Sequence[tuple[Grant, int]], key: str, description: str
    ) -> None:
        """Move grants' remainders, the debt, the balance and the ledger together. Nothing else changes any of them."""
        for grant, share in shares:
            grant.remaining_nanos += share
        wallet.debt_nanos += sum(share for _, share in shares) - nanos
        wallet.balance_nanos += nanos
        self._entries.append(
            LedgerEntry(
                wallet_id=wallet.pk,
                kind=kind,
                amount_nanos=nanos,
                balance_after_nanos=wallet.balance_nanos,
                idempotency_key=key,
                description=description,
                grant_shares=[[grant.pk, share] for grant, share in shares],
                created_at=self.now,
            )
        )

    def _include(self, grant: Grant) -> Grant:
        self._grants[grant.wallet_id][grant.pk] = self._grant_rows.watch(grant)
        return grant

    def _apply_what_is_due(self) -> None:
        for hold in self.holds.values():
            if not hold.lapsed and hold.lease_ends_at <= self.now:
                hold.lapsed = True
                self.reserve(hold, -hold.amount_nanos)
        if owing := [wallet.pk for wallet in self.wallets.values() if wallet.debt_nanos]:
            for wallet_id, nanos in void_debts(owing).items():
                key, description = f"void-debt:{uuid.uuid4().hex}", "Debt from a test card is void"
                self._post(self.wallets[wallet_id], Kind.REVOCATION, nanos, [], key, description)
        for wallet in self.wallets.values():
            self.take_ended_credit(wallet)

    def _write(self) -> None:
        if closed := self._stored_hold_ids - self.holds.keys():
            execute("DELETE FROM billing_hold WHERE id IN %s", closed)
        insert_rows([hold for hold in self.holds.values() if hold.pk not in self._stored_hold_ids])
        insert_rows(self._entries)
        self.budgets.write()
        self._hold_rows.write()
        self._grant_rows.write()
        self._wallet_rows.write()


@contextmanager
def open_journal(
    wallet_ids: Collection[int], hold_ids: Collection[str] = (), spenders: Collection[str] = ()
) -> Iterator[Journal]:
    """Lock these wallets, and load these holds of theirs and the budgets of those who may take new ones.

    Due expiries and lapsed leases are applied first.
    """
    with transaction.atomic():
        journal = Journal(wallet_ids, hold_ids, spenders)
        journal._apply_what_is_due()
        yield journal
        journal._write()


def void_debts(wallet_ids: Collection[int] | None = None) -> dict[int, int]:
    """By wallet, the debt that is void because a test card's purchase caused it. None means all wallets.

    That is the debt which refunds and disputes of real purchases cannot account for.
    """
    if not stripe_mode.voids_test_credit():
        return {}
    taken = F("grants__refunded_nanos") + F("grants__disputed_nanos")
    play, real = (Sum(taken, filter=Q(grants__is_play_money=is_play), default=0) for is_play in (True, False))
    owing = Wallet.objects.filter(Q() if wallet_ids is None else Q(pk__in=wallet_ids), debt_nanos__gt=0)
    void = owing.annotate(nanos=Least(play, F("debt_nanos") - real)).filter(nanos__gt=0)
    return dict(void.values_list("pk", "nanos"))
