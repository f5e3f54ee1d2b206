"""Invoices in the books: making a month's, and crediting what is paid for one. `invoice_sync` takes them to Stripe.

An invoice moves no money but its rounding. It asks for debt that is already in the ledger, and a payment is a grant.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from draftline_billing.database import total
from draftline_billing.errors import BillingError
from draftline_billing.ledger import credit_lines, grants, statements
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Grant, LedgerEntry, Wallet
from draftline_billing.money import NANOS_PER_USD, to_cents
from draftline_billing.payments.models import Invoice, InvoicePayment

LEAST_NANOS = NANOS_PER_USD  # less waits for the next month, as Stripe collects nothing under 50 cents
Status = Invoice.Status


def create(wallet_id: int, month: date, *, number: str, due_days: int) -> Invoice | None:
    """Make the invoice of a month that has ended. Returns None if it has one, or if too little is owed."""
    # Entries are dated under the wallet's lock. So once we have it, the month can get no more.
    with open_journal([wallet_id]) as journal:
        wallet = journal.wallets[wallet_id]
        if journal.now < statements.bounds(month)[1] or wallet.invoices.filter(month__gte=month).exists():
            return None
        last_entry_id = _last_entry_id(wallet)
        requests_nanos, rent_nanos, owed_nanos = from_ledger(wallet_id, month, last_entry_id)
        earlier_nanos = sum(each.unpaid_nanos for each in wallet.invoices.filter(status__in=Invoice.UNPAID))
        if (nanos := owed_nanos - earlier_nanos) < LEAST_NANOS:
            return None
        invoice = wallet.invoices.create(
            month=month,
            number=number,
            requests_nanos=requests_nanos,
            rent_nanos=rent_nanos,
            other_nanos=nanos - requests_nanos - rent_nanos,
            rounding_nanos=to_cents(nanos) - nanos,
            earlier_nanos=earlier_nanos,
            last_entry_id=last_entry_id,
            created_at=journal.now,
            due_days=due_days,
        )
        description = f"Invoice {number}, rounded to cents"
        credit_lines.round_debt(journal, wallet, invoice.rounding_nanos, key=number, description=description)
    return invoice


def from_ledger(wallet_id: int, month: date, last_entry_id: int) -> tuple[int, int, int]:
    """A month's requests, its rent, and what was owed at a later entry, leaving out the requests and rent since."""
    statement, usage = statements.read(wallet_id, month), (LedgerEntry.Kind.CHARGE, LedgerEntry.Kind.RENT)
    closing_id = statements.last_entry_before(wallet_id, statements.month_after(month))[0]
    since = LedgerEntry.objects.filter(wallet=wallet_id, pk__gt=closing_id, pk__lte=last_entry_id)
    credited_nanos = total(since.exclude(kind=usage[0]).exclude(kind=usage[1]), "amount_nanos")
    requests_nanos, rent_nanos = (-statement.others_by_kind[kind] for kind in usage)
    return requests_nanos, rent_nanos, -statement.closing_nanos - credited_nanos


@transaction.atomic
def apply_other_credit(wallet_id: int) -> None:
    """Close the invoices, oldest first, whose whole debt has been paid by top-ups or grants. Nobody then pays twice."""
    wallet = Wallet.objects.select_for_update(no_key=True).get(pk=wallet_id)
    if unpaid := list(wallet.invoices.filter(status__in=Invoice.UNPAID).order_by("month")):
        owed_nanos = from_ledger(wallet_id, wallet.invoices.latest("month").month, _last_entry_id(wallet))[2]
        while unpaid and sum(each.unpaid_nanos for each in unpaid[1:]) >= owed_nanos:
            close(covered := unpaid.pop(0), Status.COVERED)
            _tell_stripe(covered)


@contextmanager
def locked(invoice: Invoice) -> Iterator[None]:
    """Hold its wallet's lock, and read the invoice afresh."""
    with transaction.atomic():
        Wallet.objects.select_for_update(no_key=True).get(pk=invoice.wallet_id)
        invoice.refresh_from_db()
        yield


def open_without_stripe(invoice: Invoice) -> None:
    due_at = timezone.now() + timedelta(days=invoice.due_days)
    Invoice.objects.filter(pk=invoice.pk, status=Status.DRAFT).update(status=Status.OPEN, due_at=due_at)


def record_payment(invoice: Invoice, nanos: int | None, *, note: str) -> InvoicePayment:
    """Credit a payment that was made outside Stripe. None stands for all that is unpaid. Any excess stays as credit."""
    with locked(invoice):
        if invoice.payments.filter(note__iexact=note, grant__refunded_nanos=0).exists():
            raise BillingError("payment_recorded", f"A payment with the reference {note!r} is already on {invoice}.")
        _require_unpaid(invoice)
        key = f"invoice:{invoice.number}:{invoice.payments.count()}"
        paid = credit(invoice, nanos or invoice.unpaid_nanos, InvoicePayment.Method.RECORDED, key=key, note=note)
        _tell_stripe(invoice)
    return paid


def reverse_payment(paid: InvoicePayment) -> None:
    """Take back a recorded payment. An invoice that it completed is open again."""
    if paid.method != InvoicePayment.Method.RECORDED:
        raise BillingError("paid_through_stripe", "This payment was made through Stripe. Refund it there.")
    with locked(invoice := paid.invoice):
        paid.grant.refresh_from_db()
        if paid.grant.refunded_nanos:
            raise BillingError("already_reversed", "This payment has already been reversed.")
        grants.take_back(paid.grant, refunded_nanos=paid.grant.amount_nanos, disputed_nanos=0)
        invoice.paid_nanos -= paid.grant.amount_nanos
        if invoice.status == Status.PAID and invoice.paid_nanos < invoice.total_nanos:
            invoice.status = Status.OPEN if invoice.due_at else Status.DRAFT
        if invoice.status in Invoice.UNPAID:
            invoice.reversals, invoice.is_outdated, invoice.url = invoice.reversals + 1, bool(invoice.stripe_id), ""
            _tell_stripe(invoice)
        invoice.save(update_fields=["paid_nanos", "status", "reversals", "is_outdated", "url"])
    paid.grant.refresh_from_db()


def void(invoice: Invoice) -> None:
    """Withdraw an invoice. The debt stays, and what is still owed at the month's end is asked for again."""
    with locked(invoice):
        _require_unpaid(invoice)
        close(invoice, Status.VOID)
        _tell_stripe(invoice)


# The callers of the next two hold the wallet's lock.


def credit(
    invoice: Invoice,
    nanos: int,
    method: InvoicePayment.Method,
    *,
    key: str,
    note: str = "",
    is_play_money: bool = False,
) -> InvoicePayment:
    description = f"Payment of {invoice}"
    grant, _ = grants.add(
        invoice.wallet_id, nanos, Grant.Source.PURCHASE, key=key, description=description, is_play_money=is_play_money
    )
    invoice.paid_nanos += nanos
    invoice.save(update_fields=["paid_nanos"])
    if invoice.paid_nanos >= invoice.total_nanos:
        close(invoice, Status.PAID)
    return invoice.payments.create(grant=grant, method=method, note=note)


def close(invoice: Invoice, status: Invoice.Status) -> None:
    invoice.status = status
    invoice.save(update_fields=["status"])
    if not overdue().filter(wallet=invoice.wallet_id).exists():
        Wallet.objects.filter(pk=invoice.wallet_id, is_stopped=True).update(is_stopped=False)


def overdue() -> QuerySet[Invoice]:
    return Invoice.objects.filter(status=Status.OPEN, due_at__lte=timezone.now())


def _last_entry_id(wallet: Wallet) -> int:
    return wallet.entries.order_by("-pk").values_list("pk", flat=True).first() or 0


def _require_unpaid(invoice: Invoice) -> None:
    if invoice.status not in Invoice.UNPAID:
        raise BillingError("invoice_closed", f"Invoice {invoice.number} is already {invoice.status}.")


def _tell_stripe(invoice: Invoice) -> None:
    Invoice.objects.filter(pk=invoice.pk).update(check_at=timezone.now(), problem="")
