"""Makes an invoice and its twin at Stripe agree. Webhooks and the sweep both use it.

Each step first looks at what Stripe has, so a crash or a second run repeats nothing, even once Stripe has forgotten
the idempotency keys. At worst a draft is left there, which nobody is sent.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import stripe
from django.conf import settings
from django.db.models import F
from django.utils import timezone

from draftline_billing.money import NANOS_PER_CENT, format_usd, to_cents
from draftline_billing.payments import customers, invoices, stripe_api, sync
from draftline_billing.payments.models import Customer, Invoice, InvoicePayment, Payment

if TYPE_CHECKING:
    from stripe.params import InvoiceAddLinesParamsLine, InvoiceCreateParams

Status = Invoice.Status


def reconcile(invoice: Invoice, now: datetime | None = None) -> None:
    """Send an invoice that has a customer, credit what Stripe has taken for it, and close it there if it is closed."""
    now, this = now or timezone.now(), Invoice.objects.filter(pk=invoice.pk)
    invoice.refresh_from_db()
    try:
        is_finished = _advance(invoice)
    except (stripe_api.Refused, stripe_api.Unavailable) as failure:
        has_failed = isinstance(failure, stripe_api.Refused) or failure.status == 500  # and was not merely cut off
        this.update(problem=_in_words(failure), failures=F("failures") + int(has_failed))
        raise
    # Staff may have closed it meanwhile, and asked for a check that must not be lost.
    check_at = None if is_finished else now + sync.backoff(now - invoice.created_at)
    this.filter(status=invoice.status).update(problem="", check_at=check_at)


def _advance(invoice: Invoice) -> bool:
    """Returns whether Stripe will have no more news of it."""
    customer = invoice.customer
    if customer is None or (not invoice.stripe_id and invoice.status not in Invoice.UNPAID):
        return True
    if not invoice.stripe_id:
        _create(invoice, customer)
    with stripe_api.calling() as client:
        service, theirs = client.v1.invoices, client.v1.invoices.retrieve(invoice.stripe_id)
        if theirs.status == "draft":
            if invoice.status not in Invoice.UNPAID:
                return True
            if not theirs.subtotal:
                service.add_lines(theirs.id, {"lines": _lines(invoice)}, _once(invoice, "lines"))
            theirs = service.finalize_invoice(theirs.id, {"auto_advance": False}, _once(invoice, "finalize"))
        paid = client.v1.invoice_payments.list({"invoice": theirs.id, "status": "paid"}) if theirs.amount_paid else None
        cents_by_intent = {
            str(each.payment.payment_intent): each.amount_paid or 0
            for each in (paid.auto_paging_iter() if paid else ())
            if each.payment.type == "payment_intent"
        }
    _apply(invoice, customer, theirs, cents_by_intent)
    if theirs.status in ("paid", "void") or invoice.status in Invoice.UNPAID:
        return theirs.status in ("paid", "void")
    with stripe_api.calling() as client:
        if invoice.status == Status.PAID:
            client.v1.invoices.pay(theirs.id, {"paid_out_of_band": True}, _once(invoice, "paid"))
        else:
            client.v1.invoices.void_invoice(theirs.id, {}, _once(invoice, "void"))
    return True


def _create(invoice: Invoice, customer: Customer) -> None:
    stripe_api.require_usable_key()
    params: InvoiceCreateParams = {
        "currency": "usd",
        "collection_method": "send_invoice",
        "days_until_due": invoice.due_days,
        "auto_advance": False,  # we send the mail and the reminders
        "automatic_tax": {"enabled": settings.STRIPE_TAX},
        "custom_fields": [{"name": "Statement", "value": invoice.number}],
        "metadata": {stripe_api.REFERENCE: str(invoice.reference)},
        "payment_settings": {
            "payment_method_types": ["card", "customer_balance"],
            "payment_method_options": {
                "customer_balance": {"funding_type": "bank_transfer", "bank_transfer": {"type": "us_bank_transfer"}}
            },
        },
    }
    with customers.at_stripe(customer) as customer_id, stripe_api.calling() as client:
        params["customer"] = customer_id
        made = client.v1.invoices.create(params, _once(invoice, "create"))
    Invoice.objects.filter(pk=invoice.pk, stripe_id="").update(stripe_id=made.id)
    invoice.refresh_from_db()


def _lines(invoice: Invoice) -> "list[InvoiceAddLinesParamsLine]":
    """Stripe takes whole cents, so each line gives its exact amount in words, and the last makes up the total."""
    rounded = [to_cents(line.nanos) for line in invoice.lines[:-1]]
    return [
        {"description": f"{line.description} (exactly {format_usd(line.nanos)})", "amount": nanos // NANOS_PER_CENT}
        for line, nanos in zip(invoice.lines, [*rounded, invoice.total_nanos - sum(rounded)], strict=True)
    ]


def _apply(invoice: Invoice, customer: Customer, theirs: stripe.Invoice, cents_by_intent: dict[str, int]) -> None:
    """Bring the books up to what was fetched. No change is repeated or undone, so a stale fetch is harmless."""
    method, is_play_money = InvoicePayment.Method.STRIPE, not customer.livemode
    with customers.locked(customer.pk), invoices.locked(invoice):
        if invoice.status == Status.DRAFT:
            invoice.status, invoice.due_at = Status.OPEN, datetime.fromtimestamp(theirs.due_date or theirs.created, UTC)
        invoice.url = theirs.hosted_invoice_url or ""
        invoice.save(update_fields=["status", "due_at", "url"])
        for intent_id, cents in cents_by_intent.items():
            # In proportion, as only Stripe's total includes tax. Stripe keeps any excess for the next invoice.
            nanos = invoice.total_nanos * min(cents, theirs.total) // theirs.total // NANOS_PER_CENT * NANOS_PER_CENT
            if nanos and not Payment.objects.filter(intent_id=intent_id).exists():
                paid = invoices.credit(invoice, nanos, method, key=f"stripe:{intent_id}", is_play_money=is_play_money)
                Payment.objects.create(  # so that its refunds and disputes are followed as a top-up's are
                    customer=customer,
                    kind=Payment.Kind.INVOICE,
                    status=Payment.Status.PAID,
                    intent_id=intent_id,
                    grant=paid.grant,
                    credit_nanos=nanos,
                    paid_nanos=cents * NANOS_PER_CENT,
                    check_at=timezone.now(),
                )
        if invoice.status == Status.OPEN and theirs.status == "paid":
            # By the customer's balance at Stripe, a credit note, or staff's word in its Dashboard.
            key, note = f"stripe:{theirs.id}", "Settled without a new payment"
            invoices.credit(invoice, invoice.unpaid_nanos, method, key=key, note=note, is_play_money=is_play_money)
        elif invoice.status == Status.OPEN and theirs.status == "void":
            invoices.close(invoice, Status.VOID)


def _once(invoice: Invoice, step: str) -> stripe.RequestOptions:
    return {"idempotency_key": f"invoice:{invoice.reference}:{step}:{invoice.failures}"}


def _in_words(failure: stripe_api.Refused | stripe_api.Unavailable) -> str:
    """Stripe's own words, which can describe the operator's account, and so are for staff alone."""
    return str(getattr(failure.__cause__, "user_message", None) or failure.message)[:300]
