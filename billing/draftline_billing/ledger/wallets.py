"""Reading a wallet. A read applies what is due itself, so it never waits for a background job."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from draftline_billing import stripe_mode
from draftline_billing.database import database_now, snapshot
from draftline_billing.ledger.journal import open_journal, void_debts
from draftline_billing.models import Grant, Hold, Wallet

SWEEP_WALLETS = 200


@dataclass(frozen=True, slots=True)
class Balance:
    balance_nanos: int
    reserved_nanos: int
    spent_nanos: int  # on requests and rent
    grants: list[Grant]  # those with credit left, in spending order
    credit_line_nanos: int = 0
    is_invoiced: bool = False
    is_stopped: bool = False

    @property
    def spendable_nanos(self) -> int:
        """The balance with the credit line. It is below zero once rent or a lowered line has put it past the limit."""
        return self.balance_nanos + self.credit_line_nanos

    @property
    def credited_nanos(self) -> int:
        """All the credit that the wallet was given and did not lose: the balance is this less what was spent."""
        return self.balance_nanos + self.spent_nanos

    def days_left(self, nanos_a_day: float, now: datetime) -> float:
        """How many days the credit and the line last at this rate. Credit that expires first counts until then."""
        days = 0.0
        for grant in self.grants:
            days = max(days, min(days + grant.remaining_nanos / nanos_a_day, (grant.ends_at - now) / timedelta(days=1)))
        return days + max(0, min(self.credit_line_nanos, self.spendable_nanos)) / nanos_a_day


def read(wallet_id: int) -> Balance:
    with snapshot():
        now = database_now()
        wallet = Wallet.objects.get(pk=wallet_id)
        grants = sorted(wallet.grants.filter(remaining_nanos__gt=0), key=Grant.spending_order)
        due = any(grant.has_ended(now) or grant.is_void for grant in grants) or (
            wallet.reserved_nanos > 0 and wallet.holds.filter(lapsed=False, lease_ends_at__lte=now).exists()
        )
    if due or (wallet.debt_nanos and not wallet.is_invoiced and void_debts([wallet_id])):
        with open_journal([wallet_id]) as journal:
            wallet = journal.wallets[wallet_id]
            grants = journal.grants(wallet)
    totals = wallet.balance_nanos, wallet.reserved_nanos, wallet.spent_nanos + wallet.rent_nanos
    return Balance(*totals, grants, wallet.credit_line_nanos, wallet.is_invoiced, wallet.is_stopped)


def apply_what_is_due() -> None:
    """Expire credit and lapse overdue holds in wallets that nobody is reading or spending from.

    A wallet that is locked is left to its holder, or to the next sweep.
    """
    now = database_now()
    # A revoked grant needs no sweep: what is left of it goes as its holds close or lapse.
    expired = Grant.objects.filter(remaining_nanos__gt=0, expires_at__lte=now)
    overdue = Hold.objects.filter(lapsed=False, lease_ends_at__lte=now)
    void = Grant.objects.filter(remaining_nanos__gt=0, is_play_money=True)
    for due in (overdue, expired, void if stripe_mode.voids_test_credit() else void.none()):
        if wallet_ids := set(due.values_list("wallet", flat=True).distinct()[:SWEEP_WALLETS]):
            with open_journal(wallet_ids, skip_locked=True):
                pass
    if owing := list(void_debts())[:SWEEP_WALLETS]:
        with open_journal(owing, skip_locked=True):
            pass
