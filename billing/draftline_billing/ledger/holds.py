"""Taking, resizing and settling holds: the credit that is set aside while a request runs.

These functions work inside a journal that was opened with the wallet, the hold's id and its spender.
"""

from datetime import timedelta
from typing import Any

from msgspec import Struct

from draftline_billing.ledger.budgets import BudgetStatus
from draftline_billing.ledger.journal import Journal
from draftline_billing.models import WHOLE_WALLET, Hold, LedgerEntry
from draftline_billing.sql import new_row

LEASE_SECONDS = 30
CHARGE_KEY_PREFIX = "charge:"


class Cover(Struct, frozen=True):
    """The answer to a request for a hold: what is held, and the most that could be if no other request ran."""

    held_nanos: int | None  # None when it has no hold
    limit_nanos: int
    budget: BudgetStatus | None = None  # what sets that limit, if it is not the balance
    credit_line_nanos: int = 0  # the part of that limit which is the wallet's line
    is_stopped: bool = False


STOPPED = Cover(None, -1, is_stopped=True)  # not even a free request fits


def take(
    journal: Journal,
    wallet_id: int,
    hold_id: str,
    *,
    least_nanos: int,
    wanted_nanos: int,
    notes: dict[str, Any],
    spender: str = WHOLE_WALLET,
) -> Cover:
    """Hold `wanted_nanos`, or what is left, provided that at least `least_nanos` is free."""
    if hold_id not in journal.holds:  # it is there after a commit whose answer was lost
        if journal.wallets[wallet_id].is_stopped:
            return STOPPED
        hold = new_row(Hold, id=hold_id, wallet_id=wallet_id, spender=spender, amount_nanos=0, created_at=journal.now)
        if _available_nanos(journal, hold) < least_nanos:
            return _cover(journal, hold, None)
        journal.save_hold(hold)
    return resize(journal, hold_id, wanted_nanos=wanted_nanos, used_nanos=0, notes=notes)


def resize(journal: Journal, hold_id: str, *, wanted_nanos: int, used_nanos: int, notes: dict[str, Any]) -> Cover:
    """Bring an open hold as near to `wanted_nanos` as its wallet and budgets allow, and renew its lease."""
    hold = journal.holds.get(hold_id)
    if hold is None or hold.lapsed:
        return Cover(None, 0)
    # What is held stays held, even if a refund or a lowered budget has left less than nothing free.
    change_nanos = min(wanted_nanos - hold.amount_nanos, max(0, _available_nanos(journal, hold)))
    hold.amount_nanos += change_nanos
    hold.used_nanos, hold.notes = used_nanos, notes
    hold.lease_ends_at = journal.now + timedelta(seconds=LEASE_SECONDS)
    journal.save_hold(hold)
    journal.reserve(hold, change_nanos)
    journal.take_ended_credit(journal.wallets[hold.wallet_id])
    return _cover(journal, hold, hold.amount_nanos)


def settle(journal: Journal, hold_id: str, cost_nanos: int, *, description: str = "") -> int | None:
    """Close a hold and charge for its request, never more than was held.

    Returns the charge, or None if the hold was no longer open, in which case the request is free.
    """
    if cost_nanos < 0:
        raise ValueError("a cost cannot be negative")
    if (hold := journal.holds.get(hold_id)) is None:
        return None
    journal.close_hold(hold)
    if hold.lapsed:
        return None
    wallet = journal.wallets[hold.wallet_id]
    charge_nanos = min(cost_nanos, hold.amount_nanos)
    journal.reserve(hold, -hold.amount_nanos, spent_nanos=charge_nanos)
    if charge_nanos:
        key = CHARGE_KEY_PREFIX + hold_id
        # Credit that had ended before this request began is kept for earlier ones.
        payers = sorted(journal.grants(wallet), key=lambda grant: grant.has_ended(hold.created_at))
        journal.debit(wallet, LedgerEntry.Kind.CHARGE, charge_nanos, payers, key=key, description=description)
    journal.take_ended_credit(wallet)
    return charge_nanos


def _available_nanos(journal: Journal, hold: Hold) -> int:
    budgets = (max(0, status.available_nanos) for status in journal.budgets.statuses(hold))
    return min([journal.wallets[hold.wallet_id].available_nanos, *budgets])


def _cover(journal: Journal, hold: Hold, held_nanos: int | None) -> Cover:
    wallet = journal.wallets[hold.wallet_id]
    # Ended credit that is still here belongs to the holds that keep it, and will never come free.
    ended_nanos = sum(grant.remaining_nanos for grant in journal.grants(wallet) if grant.has_ended(journal.now))
    covers = [Cover(held_nanos, status.remaining_nanos, status) for status in journal.budgets.statuses(hold)]
    line_nanos = wallet.credit_line_nanos
    of_wallet = Cover(held_nanos, wallet.balance_nanos + line_nanos - ended_nanos, None, line_nanos)
    return min([of_wallet, *covers], key=lambda cover: cover.limit_nanos)
