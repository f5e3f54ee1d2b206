"""Billing's tables. Read them freely; change money only through the functions of this package."""

from draftline_billing.models.budgets import WHOLE_WALLET, Budget, Spend
from draftline_billing.models.promos import Campaign, PromoCode, Redemption, WaitingCode, WrongGuess
from draftline_billing.models.wallets import Grant, Hold, LedgerEntry, Wallet

__all__ = [
    "WHOLE_WALLET",
    "Budget",
    "Campaign",
    "Grant",
    "Hold",
    "LedgerEntry",
    "PromoCode",
    "Redemption",
    "Spend",
    "WaitingCode",
    "Wallet",
    "WrongGuess",
]
