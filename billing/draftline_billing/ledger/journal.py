"""The journal: it locks wallets, changes them in memory, and writes the changes in the same transaction.

Money moves in no other way. However many wallets share a journal, it costs the same handful of statements, in two
round trips: one locks and reads, and the other writes and commits.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Generic

from django.db import models
from django.db.models import F, Q, Sum
from django.db.models.functions import Least

from draftline_billing import sql, stripe_mode
from draftline_billing.ledger.budgets import BudgetTracker
from draftline_billing.models import Grant, Hold, LedgerEntry, Wallet
from draftline_billing.sql import Clock, Row, Statement

Kind = LedgerEntry.Kind


class _Loaded(Generic[Row]):
    """Rows as they were read, so that only those that changed are written."""

    def __init__(self, *field_names: str) -> None:
        self._field_names = field_names
        self._values = attrgetter(*field_names)
        self._rows: list[tuple[Row, object]] = []

    def watch(self, row: Row) -> Row:
        self._rows.append((row, self._values(row)))
        return row

    def writes(self) -> list[Statement]:
        return sql.update([row for row, before in self._rows if self._values(row) != before], self._field_names)


class Journal:
    """Locked wallets with their grants, holds and budgets, changed in memory until `open_journal` writes them."""

    def __init__(self, wallet_ids: Collection[int], spenders: Collection[str]) -> None:
        self.now: datetime  # by the database's clock, after any wait for the locks
        self.wallets: dict[int, Wallet] = {}
        self.holds: dict[str, Hold] = {}
        self.budgets = BudgetTracker(wallet_ids, spenders)
        self.also_read: list[Any] = []
        self._grants_of: dict[int, dict[int, Grant]] = defaultdict(dict)
        self._holds_of: dict[int, dict[str, Hold]] = defaultdict(dict)
        self._wallets_with_all_holds: set[int] = set()

        self._wallet_rows = _Loaded[Wallet](
            *("balance_nanos", "reserved_nanos", "spent_nanos", "debt_nanos", "taken_back_nanos"),
            *("rent_nanos", "credit_line_nanos", "past_line_nanos", "is_invoiced"),
        )
        self._grant_rows = _Loaded[Grant]("remaining_nanos", "revoked_at", "refunded_nanos", "disputed_nanos")
        self._hold_rows = _Loaded[Hold]("lapsed")
        self._stored_hold_ids: set[str] = set()
        self._saved_holds: dict[str, Hold] = {}
        self._entries: list[LedgerEntry] = []
        self._new_rows: dict[type, list[models.Model]] = defaultdict(list)

    def grants(self, wallet: Wallet) -> list[Grant]:
        """The wallet's grants that have credit left, in spending order."""
        unspent = (grant for grant in self._grants_of[wallet.id].values() if grant.remaining_nanos)
        return sorted(unspent, key=Grant.spending_order)

    def grant(self, wallet: Wallet, grant_id: int) -> Grant:
        """Any grant of a locked wallet, spent or not, as the journal has it."""
        return self._grants_of[wallet.id].get(grant_id) or self._include_grant(wallet.grants.get(pk=grant_id))

    def save_hold(self, hold: Hold) -> None:
        """Have a new or resized hold written."""
        self.holds[hold.id] = self._holds_of[hold.wallet_id][hold.id] = self._saved_holds[hold.id] = hold

    def close_hold(self, hold: Hold) -> None:
        del self.holds[hold.id], self._holds_of[hold.wallet_id][hold.id]
        self._saved_holds.pop(hold.id, None)

    def insert(self, row: models.Model) -> None:
        """Have a row, such as a receipt, written with the journal's own."""
        self._new_rows[type(row)].append(row)

    def reserve(self, hold: Hold, nanos: int, *, spent_nanos: int = 0) -> None:
        """Add `nanos`, which may be negative, to what a hold reserves in its wallet and its budgets."""
        wallet = self.wallets[hold.wallet_id]
        wallet.reserved_nanos += nanos
        wallet.spent_nanos += spent_nanos
        self.budgets.count(hold, held_nanos=nanos, spent_nanos=spent_nanos)

    def credit(self, wallet: Wallet, kind: Kind, nanos: int, grant: Grant, *, key: str, description: str) -> None:
        """Add credit to a wallet. It pays any debt first, and the rest goes in the grant, which may be a new one."""
        if grant.id not in self._grants_of[wallet.id]:
            self._include_grant(grant)
        self._post(wallet, kind, nanos, [(grant, nanos - min(nanos, wallet.debt_nanos))], key, description)

    def debit(
        self, wallet: Wallet, kind: Kind, nanos: int, payers: Sequence[Grant], *, key: str, description: str
    ) -> None:
        """Take credit from these grants in turn. What they lack becomes debt."""
        shares, owed_nanos = [], nanos
        for grant in payers:
            if share := min(owed_nanos, grant.remaining_nanos):
                shares.append((grant, -share))
                owed_nanos -= share
        self._post(wallet, kind, -nanos, shares, key, description)

    def cancel_debt(self, wallet: Wallet, kind: Kind, nanos: int, *, key: str, description: str) -> None:
        """Let a wallet off a part of its debt."""
        self._post(wallet, kind, nanos, [], key, description)

    def take_ended_credit(self, wallet: Wallet) -> None:
        """Remove the credit that has expired or been revoked, except what requests running by then still hold.

        Call it again whenever credit comes free.
        """
        ended = []
        for grant in self._grants_of[wallet.id].values():
            if grant.is_void and not grant.has_ended(self.now):
                grant.revoked_at = self.now
            if grant.remaining_nanos and grant.has_ended(self.now):
                ended.append(grant)
        kept_nanos = 0
        for grant in sorted(ended, key=Grant.spending_order):
            earlier = (hold for hold in self._open_holds(wallet) if not grant.has_ended(hold.created_at))
            held_nanos = max(0, sum(hold.amount_nanos for hold in earlier) - kept_nanos)
            nanos = min(grant.remaining_nanos - held_nanos, wallet.available_nanos)
            if nanos > 0:
                kind = Kind.REVOCATION if grant.revoked_at else Kind.EXPIRY
                key = f"{kind}:{grant.pk}:{uuid.uuid4().hex}"
                self.debit(wallet, kind, nanos, [grant], key=key, description=grant.description)
            kept_nanos += grant.remaining_nanos

    def _open_holds(self, wallet: Wallet) -> list[Hold]:
        if wallet.id not in self._wallets_with_all_holds:
            grants = (grant for grants in self._grants_of.values() for grant in grants.values())
            ending = {grant.wallet_id for grant in grants if grant.is_void or grant.has_ended(self.now)}
            unread = ending - self._wallets_with_all_holds
            self._wallets_with_all_holds |= unread
            [holds] = sql.run_together([sql.select(Hold, "wallet_id IN %s AND NOT lapsed", unread, but="notes")])
            self._include_holds(holds)
        return [hold for hold in self._holds_of[wallet.id].values() if not hold.lapsed]

    def _post(
        self, wallet: Wallet, kind: Kind, nanos: int, shares: Sequence[tuple[Grant, int]], key: str, description: str
    ) -> None:
        """Move grants' remainders, the debt, the balance and the ledger together. Nothing else changes any of them."""
        for grant, share in shares:
            grant.remaining_nanos += share
        wallet.debt_nanos += sum(share for _, share in shares) - nanos
        wallet.balance_nanos += nanos
        self._entries.append(
            sql.new_row(
                LedgerEntry,
                wallet_id=wallet.id,
                kind=kind,
                amount_nanos=nanos,
                balance_after_nanos=wallet.balance_nanos,
                idempotency_key=key,
                description=description,
                grant_shares=[[grant.pk, share] for grant, share in shares],
                created_at=self.now,
            )
        )

    def _read(
        self,
        begin: list[Statement],
        wallet_ids: Collection[int],
        hold_ids: Collection[str],
        also_read: Sequence[Statement],
        skip_locked: bool,
    ) -> None:
        # Locking in id order keeps two journals from deadlocking. On SQLite the transaction is the lock.
        locking = f" ORDER BY id FOR NO KEY UPDATE{' SKIP LOCKED' * skip_locked}" if sql.is_postgres() else ""
        named_or_overdue, now = "wallet_id IN %s AND (id IN %s OR (NOT lapsed AND lease_ends_at <= %s))", clock()
        # Each statement after the first sees all that the locks' last holders committed.
        reads = [
            sql.select(Wallet, f"id IN %s{locking}", wallet_ids),
            Statement("SELECT %s", [now]),
            sql.select(Grant, "wallet_id IN %s AND remaining_nanos > 0", wallet_ids, but="created_at"),
            sql.select(Hold, named_or_overdue, wallet_ids, hold_ids, now, but="notes"),
            *also_read,
        ]
        budgets = self.budgets.read_ahead(now if isinstance(now, datetime) else datetime.now(UTC))
        results = sql.run_together([*begin, *reads, *budgets])[len(begin) :]
        wallets, [(stored_now,)], grants, holds, *self.also_read = results[: len(reads)]

        self.now = now if isinstance(now, datetime) else stored_now
        self.wallets = {wallet.id: self._wallet_rows.watch(wallet) for wallet in wallets}
        for grant in grants:
            if grant.wallet_id in self.wallets:
                self._include_grant(grant)
        self._include_holds(holds)

    def _include_grant(self, grant: Grant) -> Grant:
        self._grants_of[grant.wallet_id][grant.id] = self._grant_rows.watch(grant)
        return grant

    def _include_holds(self, holds: Sequence[Hold]) -> None:
        for hold in holds:
            if hold.wallet_id in self.wallets and hold.id not in self._stored_hold_ids:
                self._stored_hold_ids.add(hold.id)
                self.holds[hold.id] = self._holds_of[hold.wallet_id][hold.id] = self._hold_rows.watch(hold)

    def _apply_what_is_due(self) -> None:
        for hold in self.holds.values():
            if not hold.lapsed and hold.lease_ends_at <= self.now:
                hold.lapsed = True
                self.reserve(hold, -hold.amount_nanos)
        if owing := [wallet.pk for wallet in self.wallets.values() if wallet.debt_nanos and not wallet.is_invoiced]:
            for wallet_id, nanos in void_debts(owing).items():
                key, description = f"void-debt:{uuid.uuid4().hex}", "Debt from a test card is void"
                self.cancel_debt(self.wallets[wallet_id], Kind.REVOCATION, nanos, key=key, description=description)
        for wallet in self.wallets.values():
            self.take_ended_credit(wallet)

    def _writes(self) -> Iterator[Statement]:
        for wallet in self.wallets.values():
            if wallet.past_line_nanos:  # the database's check tightens again as the wallet recovers
                wallet.past_line_nanos = min(wallet.past_line_nanos, wallet.uncovered_nanos)
        if closed := self._stored_hold_ids - self.holds.keys():
            yield Statement("DELETE FROM billing_hold WHERE id IN %s", [closed])
        saved, stored_ids = self._saved_holds.values(), self._stored_hold_ids
        yield from sql.insert([hold for hold in saved if hold.id not in stored_ids])
        resized = [hold for hold in saved if hold.id in stored_ids]
        yield from sql.update(resized, ("amount_nanos", "used_nanos", "notes", "lease_ends_at"))
        yield from sql.insert(self._entries)
        for rows in self._new_rows.values():
            yield from sql.insert(rows, numbered=True)
        for changed in (self.budgets, self._hold_rows, self._grant_rows, self._wallet_rows):
            yield from changed.writes()


@contextmanager
def open_journal(
    wallet_ids: Collection[int],
    hold_ids: Collection[str] = (),
    spenders: Collection[str] = (),
    *,
    also_read: Sequence[Statement] = (),
    skip_locked: bool = False,
) -> Iterator[Journal]:
    """Lock these wallets, and load these holds of theirs and the budgets of those who may take or resize one.

    Due expiries and lapsed leases are applied first. The results of `also_read`, which runs under the locks, are in
    the journal's attribute of that name. With `skip_locked`, it leaves out the wallets that others have locked.
    """
    with sql.bundled_transaction() as (begin, commit):
        journal = Journal(wallet_ids, spenders)
        journal._read(begin, wallet_ids, hold_ids, also_read, skip_locked)
        journal._apply_what_is_due()
        yield journal
        sql.run_together([*journal._writes(), *commit])


def clock() -> datetime | Clock:
    """The database's time, as a value for a statement. With SQLite that is this machine's."""
    return Clock.NOW if sql.is_postgres() else datetime.now(UTC)


def void_debts(wallet_ids: Collection[int] | None = None) -> dict[int, int]:
    """By wallet, the debt that is void because a test card's purchase caused it. None means all wallets.

    That is the debt which refunds and disputes of real purchases cannot account for. An invoiced wallet's is real.
    """
    if not stripe_mode.voids_test_credit():
        return {}
    taken = F("grants__refunded_nanos") + F("grants__disputed_nanos")
    play, real = (Sum(taken, filter=Q(grants__is_play_money=is_play), default=0) for is_play in (True, False))
    owing = Wallet.objects.filter(
        Q() if wallet_ids is None else Q(pk__in=wallet_ids), debt_nanos__gt=0, is_invoiced=False
    )
    void = owing.annotate(nanos=Least(play, F("debt_nanos") - real)).filter(nanos__gt=0)
    return dict(void.values_list("pk", "nanos"))
