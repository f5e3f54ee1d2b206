"""Checks that wallets' running totals equal the rows that they stand for, and their payments the credit.

Each check is one statement for a range of wallet ids, and yields a wallet's id and a sentence for each fault.
Call them inside one `snapshot`.
"""

from collections.abc import Iterator

from draftline_billing.database import execute
from draftline_billing.models import WHOLE_WALLET
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Payment

Faults = Iterator[tuple[int, str]]

_TOTALS = """
    SELECT id, balance_nanos, reserved_nanos, spent_nanos, debt_nanos,
        (SELECT SUM(amount_nanos) FROM billing_ledgerentry WHERE wallet_id = wallet.id),
        (SELECT -SUM(amount_nanos) FROM billing_ledgerentry WHERE wallet_id = wallet.id AND kind = 'charge'),
        (SELECT -SUM(amount_nanos) FROM billing_ledgerentry
         WHERE wallet_id = wallet.id AND kind IN ('refund', 'dispute')),
        (SELECT SUM(remaining_nanos) FROM billing_grant WHERE wallet_id = wallet.id),
        (SELECT SUM(refunded_nanos + disputed_nanos) FROM billing_grant WHERE wallet_id = wallet.id),
        (SELECT SUM(amount_nanos) FROM billing_hold WHERE wallet_id = wallet.id AND NOT lapsed),
        (SELECT SUM(spent_nanos) FROM billing_spend WHERE wallet_id = wallet.id AND spender = %s),
        rent_nanos,
        (SELECT -SUM(amount_nanos) FROM billing_ledgerentry
         WHERE wallet_id = wallet.id AND NOT (kind = 'charge') AND kind = 'rent')
    FROM billing_wallet AS wallet WHERE id BETWEEN %s AND %s
"""
_BROKEN_CHAINS = """
    SELECT wallet_id, MIN(id) FROM (
        SELECT wallet_id, id, balance_after_nanos,
            SUM(amount_nanos) OVER (PARTITION BY wallet_id ORDER BY id) AS running
        FROM billing_ledgerentry WHERE wallet_id BETWEEN %s AND %s
    ) AS entry WHERE balance_after_nanos <> running GROUP BY wallet_id
"""


def check_wallets(first_id: int, last_id: int) -> Faults:
    for wallet_id, *sums in execute(_TOTALS, WHOLE_WALLET, first_id, last_id):
        balance, reserved, spent, debt, ledger, charges, returned, remaining, taken_back, held, days, rent, rents = (
            int(nanos or 0) for nanos in sums
        )
        for name, stored_nanos, rows, summed_nanos in [
            ("the balance", balance, "the ledger sums", ledger),
            ("the balance", balance, "less any debt the grants sum", remaining - debt),
            ("the reserved amount", reserved, "the open holds sum", held),
            ("the total spent", spent, "the charges sum", charges),
            ("the total spent", spent, "the days that budgets count sum", days),
            ("the total rent", rent, "the ledger's rent sums", rents),
            ("what grants say was taken back", taken_back, "the refunds and disputes sum", returned),
        ]:
            if stored_nanos != summed_nanos:
                yield wallet_id, f"{name} is {format_usd(stored_nanos)}, but {rows} to {format_usd(summed_nanos)}"
    for wallet_id, entry_id in execute(_BROKEN_CHAINS, first_id, last_id):
        yield wallet_id, f"ledger entry {entry_id} does not follow from the entries before it"


def check_payments(first_id: int, last_id: int) -> Faults:
    payments = Payment.objects.filter(customer__wallet__gte=first_id, customer__wallet__lte=last_id)
    for payment in payments.select_related("grant", "customer").iterator():
        wallet_id, grant, is_paid = payment.customer.wallet_id, payment.grant, payment.status == Payment.Status.PAID
        if (grant.amount_nanos if grant else 0) != (payment.credit_nanos if is_paid else 0):
            yield wallet_id, f"{payment} is {payment.status}, and its credit does not agree"
        elif grant is not None:
            owed_back = payment.credit_for(payment.refunded_nanos) + payment.credit_for(payment.disputed_nanos)
            if grant.refunded_nanos + grant.disputed_nanos != min(owed_back, grant.amount_nanos):
                yield wallet_id, f"what was taken back of {payment} does not agree with its refunds and disputes"
