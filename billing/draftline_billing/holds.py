"""A request holds credit before it runs, resizes the hold as it goes, and settles it once.

These functions work inside a journal that was opened with the wallet and the hold's id.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from draftline_billing.journal import Journal
from draftline_billing.models import Grant, Hold, LedgerEntry

LEASE_SECONDS = 30
CHARGE_KEY_PREFIX = "charge:"


@dataclass(frozen=True, slots=True)
class Cover:
    """What a request was given, and the most that it could be given if no other request held anything."""

    held_nanos: int | None  # None when it has no hold
    limit_nanos: int


def take(
    journal: Journal, wallet_id: int, hold_id: str, *, least_nanos: int, wanted_nanos: int, notes: dict[str, Any]
) -> Cover:
    """Hold `wanted_nanos`, or what is left, provided that at least `least_nanos` is free."""
    wallet = journal.wallets[wallet_id]
    if hold_id in journal.holds:  # a retry after a commit whose answer was lost
        return resize(journal, wallet_id, hold_id, wanted_nanos=wanted_nanos, used_nanos=0, notes=notes)
    if wallet.available_nanos < least_nanos:
        return Cover(None, _limit_nanos(journal, wallet_id))
    journal.holds[hold_id] = Hold(
        id=hold_id, wallet_id=wallet_id, amount_nanos=0, created_at=journal.now, lease_ends_at=journal.now
    )
    return resize(journal, wallet_id, hold_id, wanted_nanos=wanted_nanos, used_nanos=0, notes=notes)


def resize(
    journal: Journal, wallet_id: int, hold_id: str, *, wanted_nanos: int, used_nanos: int, notes: dict[str, Any]
) -> Cover:
    """Bring an open hold as near to `wanted_nanos` as the wallet allows, and renew its lease."""
    wallet = journal.wallets[wallet_id]
    hold = journal.holds.get(hold_id)
    if hold is None or hold.lapsed:
        return Cover(None, _limit_nanos(journal, wallet_id))
    change_nanos = min(wanted_nanos - hold.amount_nanos, wallet.available_nanos)
    hold.amount_nanos += change_nanos
    wallet.reserved_nanos += change_nanos
    hold.used_nanos, hold.notes = used_nanos, notes
    hold.lease_ends_at = journal.now + timedelta(seconds=LEASE_SECONDS)
    journal.take_ended_credit(wallet)
    return Cover(hold.amount_nanos, _limit_nanos(journal, wallet_id))


def settle(journal: Journal, hold_id: str, cost_nanos: int, *, description: str = "") -> int | None:
    """Close a hold and charge for its request, never more than was held.

    Returns the charge, or None if the hold was no longer open, in which case the request is free.
    """
    if cost_nanos < 0:
        raise ValueError("a cost cannot be negative")
    hold = journal.holds.pop(hold_id, None)
    if hold is None or hold.lapsed:
        return None
    wallet = journal.wallets[hold.wallet_id]
    wallet.reserved_nanos -= hold.amount_nanos
    charge_nanos = min(cost_nanos, hold.amount_nanos)
    if charge_nanos:
        shares = _draw(journal.grants(wallet), charge_nanos)
        journal.post(wallet, LedgerEntry.Kind.CHARGE, shares, key=CHARGE_KEY_PREFIX + hold_id, description=description)
        wallet.spent_nanos += charge_nanos
    journal.take_ended_credit(wallet)
    return charge_nanos


def _limit_nanos(journal: Journal, wallet_id: int) -> int:
    # Expired credit that is still here belongs to the holds that keep it, and will never come free.
    grants = journal.grants(journal.wallets[wallet_id])
    return sum(grant.remaining_nanos for grant in grants if not grant.has_ended(journal.now))


def _draw(grants: list[Grant], nanos: int) -> list[tuple[Grant, int]]:
    shares = []
    for grant in grants:
        if share := min(nanos, grant.remaining_nanos):
            shares.append((grant, -share))
            nanos -= share
    if nanos:
        raise RuntimeError("a hold was larger than its wallet's grants; run `draftline audit`")
    return shares
