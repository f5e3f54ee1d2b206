"""Credit lines, and the charges that need no hold and so may pass one, such as rent.

These functions work inside a journal that was opened with the wallet.
"""

from draftline_billing.ledger.journal import Journal
from draftline_billing.models import LedgerEntry, Wallet

RENT_KEY_PREFIX, ROUNDING_KEY_PREFIX = "rent:", "rounding:"


def set_line(wallet: Wallet, limit_nanos: int) -> None:
    """Let holds take a balance down to minus this. What is already owed or held stays, even if it is more."""
    wallet.credit_line_nanos = limit_nanos
    wallet.is_invoiced |= limit_nanos > 0
    wallet.past_line_nanos = wallet.uncovered_nanos


def charge_rent(journal: Journal, wallet: Wallet, nanos: int, *, key: object, description: str) -> None:
    wallet.rent_nanos += nanos
    wallet.is_invoiced = True
    charge(journal, wallet, LedgerEntry.Kind.RENT, nanos, f"{RENT_KEY_PREFIX}{key}", description)


def round_debt(journal: Journal, wallet: Wallet, nanos: int, *, key: object, description: str) -> None:
    """Add `nanos`, which may be negative, to what a wallet owes. Paying an invoice's cents then clears it exactly."""
    kind, key = LedgerEntry.Kind.ROUNDING, f"{ROUNDING_KEY_PREFIX}{key}"
    if nanos > 0:
        charge(journal, wallet, kind, nanos, key, description)
    elif nanos < 0:
        journal.cancel_debt(wallet, kind, -nanos, key=key, description=description)


def charge(journal: Journal, wallet: Wallet, kind: LedgerEntry.Kind, nanos: int, key: str, description: str) -> None:
    # Credit that has ended is kept for running requests, so it goes last.
    payers = sorted(journal.grants(wallet), key=lambda grant: grant.has_ended(journal.now))
    journal.debit(wallet, kind, nanos, payers, key=key, description=description)
    wallet.past_line_nanos = wallet.uncovered_nanos
