"""Checks that invoices agree with the ledger and with their payments. Call it inside one `snapshot`."""

from collections.abc import Iterator

from draftline_billing.ledger.credit_lines import ROUNDING_KEY_PREFIX
from draftline_billing.models import LedgerEntry
from draftline_billing.money import format_usd, to_cents
from draftline_billing.payments import invoices
from draftline_billing.payments.models import Invoice, InvoicePayment


def check_invoices(first_id: int, last_id: int) -> Iterator[tuple[int, str]]:
    """Yields a wallet's id and a sentence for each fault."""
    entries = LedgerEntry.objects.filter(wallet__gte=first_id, wallet__lte=last_id).exclude(kind="charge")
    rounded = dict(entries.filter(kind=LedgerEntry.Kind.ROUNDING).values_list("idempotency_key", "amount_nanos"))
    for invoice in Invoice.objects.filter(wallet__gte=first_id, wallet__lte=last_id).prefetch_related(
        "payments__grant"
    ):
        requests, rent, owed = invoices.from_ledger(invoice.wallet_id, invoice.month, invoice.last_entry_id)
        asked = owed - invoice.earlier_nanos
        # A refund or a dispute at Stripe is a new debt, and leaves the invoice as it was.
        paid = sum(
            each.grant.amount_nanos - each.grant.refunded_nanos * (each.method == InvoicePayment.Method.RECORDED)
            for each in invoice.payments.all()
        )
        for name, stored_nanos, found_nanos in [
            ("requests", invoice.requests_nanos, requests),
            ("rent", invoice.rent_nanos, rent),
            ("total before rounding", invoice.total_nanos - invoice.rounding_nanos, asked),
            ("rounding", invoice.rounding_nanos, -rounded.pop(ROUNDING_KEY_PREFIX + invoice.number, 0)),
            ("total", invoice.total_nanos, to_cents(asked)),
            ("payments", invoice.paid_nanos, paid),
        ]:
            if stored_nanos != found_nanos:
                stored, found = format_usd(stored_nanos), format_usd(found_nanos)
                yield invoice.wallet_id, f"{invoice} has {stored} for its {name}, but the ledger has {found}"
    for wallet_id, key in entries.filter(idempotency_key__in=rounded).values_list("wallet", "idempotency_key"):
        yield wallet_id, f"ledger entry {key} has no invoice"
