"""Checks that a wallet's running totals equal the rows that they stand for, and its payments their credit."""

from collections.abc import Iterator

from django.db.models import F, Sum, Window

from draftline_billing.database import total
from draftline_billing.models import WHOLE_WALLET, LedgerEntry, Wallet
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Payment


def check_wallet(wallet: Wallet) -> Iterator[str]:
    """Yield a sentence for each fault. Read the wallet and call this inside one `snapshot`."""
    charges = wallet.entries.filter(kind=LedgerEntry.Kind.CHARGE)
    open_holds = wallet.holds.filter(lapsed=False)
    remaining_nanos = total(wallet.grants.all(), "remaining_nanos")
    days = wallet.spends.filter(spender=WHOLE_WALLET)
    comparisons = [
        ("the balance", wallet.balance_nanos, "the ledger sums", total(wallet.entries.all(), "amount_nanos")),
        ("the balance", wallet.balance_nanos, "less any debt the grants sum", remaining_nanos - wallet.debt_nanos),
        ("the reserved amount", wallet.reserved_nanos, "the open holds sum", total(open_holds, "amount_nanos")),
        ("the total spent", wallet.spent_nanos, "the charges sum", -total(charges, "amount_nanos")),
        ("the total spent", wallet.spent_nanos, "the days that budgets count sum", total(days, "spent_nanos")),
        (
            "what grants say was taken back",
            total(wallet.grants.all(), "refunded_nanos") + total(wallet.grants.all(), "disputed_nanos"),
            "the refunds and disputes sum",
            -total(wallet.entries.filter(kind__in=[LedgerEntry.Kind.REFUND, LedgerEntry.Kind.DISPUTE]), "amount_nanos"),
        ),
    ]
    for name, stored_nanos, rows, summed_nanos in comparisons:
        if stored_nanos != summed_nanos:
            yield f"{name} is {format_usd(stored_nanos)}, but {rows} to {format_usd(summed_nanos)}"

    running = wallet.entries.annotate(running_nanos=Window(Sum("amount_nanos"), order_by="id"))
    if broken := running.exclude(balance_after_nanos=F("running_nanos")).order_by("id").first():
        yield f"ledger entry {broken.pk} does not follow from the entries before it"


def check_payments(wallet: Wallet) -> Iterator[str]:
    """Yield a sentence for each payment that disagrees with the credit that it bought."""
    for payment in Payment.objects.filter(customer__wallet=wallet).select_related("grant").iterator():
        grant, is_paid = payment.grant, payment.status == Payment.Status.PAID
        if (grant.amount_nanos if grant else 0) != (payment.credit_nanos if is_paid else 0):
            yield f"{payment} is {payment.status}, and its credit does not agree"
        elif grant is not None:
            owed_back = payment.credit_for(payment.refunded_nanos) + payment.credit_for(payment.disputed_nanos)
            if grant.refunded_nanos + grant.disputed_nanos != min(owed_back, grant.amount_nanos):
                yield f"what was taken back of {payment} does not agree with its refunds and disputes"
