"""Makes an invoice and its twin at Stripe agree. Webhooks and the sweep both use it.

Each step first looks at what Stripe has, so a crash or a second run repeats nothing, even once Stripe has forgotten
the idempotency keys. At worst a draft is left there, which nobody is sent.
"""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import stripe
from django.conf import settings
from django.db.models import F
from django.utils import timezone

from draftline_billing.money import NANOS_PER_CENT, format_usd, to_cents
from draftline_billing.payments import customers, invoices, stripe_api, sync
from draftline_billing.payments.models import Customer, Invoice, InvoicePayment, Payment

if TYPE_CHECKING:
    from stripe.params import CustomerBalanceTransactionCreateParams, InvoiceCreateParams, InvoiceItemCreateParams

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
    # Staff may have changed it meanwhile, and asked for a check that must not be lost.
    check_at = None if is_finished else now + sync.backoff(now - invoice.created_at)
    this.filter(status=invoice.status, reversals=invoice.reversals).update(problem="", check_at=check_at)


def _advance(invoice: Invoice) -> bool:
    """Returns whether Stripe will have no more news of it."""
    customer = invoice.customer
    if customer is None or (not invoice.stripe_id and invoice.status not in Invoice.UNPAID):
        return True
    if not invoice.stripe_id:
        _create(invoice, customer)
    if (theirs := _retrieve(invoice)) is None:  # staff deleted the draft
        _start_again(invoice)
        return _advance(invoice)
    if theirs.status == "draft" and invoice.status in Invoice.UNPAID and not invoice.is_outdated:
        try:
            theirs = _finalize(invoice, theirs)
        except stripe_api.Refused:
            if (theirs := _retrieve(invoice)) is None or theirs.status == "draft":  # or another run was first
                raise
    if theirs.status != "draft":
        _take_over_excess(invoice, theirs)
        _apply(invoice, customer, theirs, _cents_by_intent(theirs))
    if invoice.stripe_id != theirs.id or (invoice.status in Invoice.UNPAID and not invoice.is_outdated):
        return False
    if theirs.status in ("open", "uncollectible"):
        with stripe_api.calling() as client:
            if invoice.status == Status.PAID or theirs.amount_paid:  # Stripe voids none that has a payment
                client.v1.invoices.pay(theirs.id, {"paid_out_of_band": True}, _once(invoice, "paid"))
            else:
                client.v1.invoices.void_invoice(theirs.id, {}, _once(invoice, "void"))
    if invoice.status not in Invoice.UNPAID:
        return True
    _start_again(invoice)
    return _advance(invoice)


def _retrieve(invoice: Invoice) -> stripe.Invoice | None:
    try:
        with stripe_api.calling() as client:
            return client.v1.invoices.retrieve(invoice.stripe_id)
    except stripe_api.Refused as refusal:
        if refusal.missing:
            return None
        raise


def _start_again(invoice: Invoice) -> None:
    """Forget its twin, so that the next step makes another."""
    this = Invoice.objects.filter(pk=invoice.pk, stripe_id=invoice.stripe_id)
    this.update(stripe_id="", url="", is_outdated=False, failures=F("failures") + 1)
    invoice.refresh_from_db()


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
    if invoice.bill_to:
        params["description"] = invoice.bill_to
    with customers.at_stripe(customer) as customer_id, stripe_api.calling() as client:
        params["customer"] = customer_id
        made = client.v1.invoices.create(params, _once(invoice, "create"))
    Invoice.objects.filter(pk=invoice.pk, stripe_id="").update(stripe_id=made.id)
    invoice.refresh_from_db()


def _finalize(invoice: Invoice, draft: stripe.Invoice) -> stripe.Invoice:
    with stripe_api.calling() as client:
        for index, (description, cents) in list(enumerate(_lines(invoice)))[len(draft.lines.data) :]:
            item: InvoiceItemCreateParams = {"customer": str(draft.customer), "invoice": draft.id, "currency": "usd"}
            item |= {"description": description, "amount": cents, "tax_behavior": "exclusive"}
            client.v1.invoice_items.create(item, _once(invoice, f"line-{index}"))
        # Its days to pay count from now, however long it was a draft. Stripe takes no date that has passed.
        now = timezone.now()
        due_at = max(invoice.due_at or now + timedelta(days=invoice.due_days), now + timedelta(hours=1))
        client.v1.invoices.update(draft.id, {"due_date": int(due_at.timestamp())})
        return client.v1.invoices.finalize_invoice(draft.id, {"auto_advance": False}, _once(invoice, "finalize"))


def _lines(invoice: Invoice) -> list[tuple[str, int]]:
    """Stripe takes whole cents, so each line gives its exact amount in words, and the rounding makes up the total."""
    rounded = [to_cents(line.nanos) for line in invoice.lines[:-1]]
    lines = [
        (f"{line.description} (exactly {format_usd(line.nanos)})", nanos // NANOS_PER_CENT)
        for line, nanos in zip(invoice.lines, [*rounded, invoice.total_nanos - sum(rounded)], strict=True)
    ]
    return [*lines, ("Already paid", -invoice.paid_nanos // NANOS_PER_CENT)] if invoice.paid_nanos else lines


def _take_over_excess(invoice: Invoice, theirs: stripe.Invoice) -> None:
    """Stripe would put an overpayment towards the next invoice. It becomes credit here, so it must not count there."""
    if theirs.amount_overpaid:
        with stripe_api.calling() as client:
            service, customer_id = client.v1.customers.balance_transactions, str(theirs.customer)
            description = f"Overpayment of {theirs.id}, moved to API credit"
            if all(each.description != description for each in service.list(customer_id).auto_paging_iter()):
                debit = theirs.amount_overpaid
                params: CustomerBalanceTransactionCreateParams = {
                    "amount": debit,
                    "currency": "usd",
                    "description": description,
                }
                service.create(customer_id, params, _once(invoice, "excess"))


def _cents_by_intent(theirs: stripe.Invoice) -> dict[str, int]:
    if not theirs.amount_paid:
        return {}
    with stripe_api.calling() as client:
        paid = client.v1.invoice_payments.list({"invoice": theirs.id, "status": "paid"}).auto_paging_iter()
        return {str(it.payment.payment_intent): it.amount_paid or 0 for it in paid if it.payment.payment_intent}


def _apply(invoice: Invoice, customer: Customer, theirs: stripe.Invoice, cents_by_intent: dict[str, int]) -> None:
    """Bring the books up to what was fetched. No change is repeated or undone, so a stale fetch is harmless."""
    method, is_play_money = InvoicePayment.Method.STRIPE, not customer.livemode
    with customers.locked(customer.pk), invoices.locked(invoice):
        if invoice.stripe_id != theirs.id:  # another run has replaced it
            return
        for intent_id, cents in cents_by_intent.items():
            # In proportion, as only Stripe's total includes tax.
            ours = min(cents, theirs.total + theirs.amount_overpaid) * theirs.subtotal // theirs.total
            if ours and not Payment.objects.filter(intent_id=intent_id).exists():
                nanos, key = ours * NANOS_PER_CENT, f"stripe:{intent_id}"
                paid = invoices.credit(invoice, nanos, method, key=key, is_play_money=is_play_money)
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
        if invoice.is_outdated:
            return
        if invoice.status == Status.DRAFT:
            invoice.status = Status.OPEN
        invoice.due_at = invoice.due_at or datetime.fromtimestamp(theirs.due_date or theirs.created, UTC)
        invoice.url = theirs.hosted_invoice_url or ""
        invoice.save(update_fields=["status", "due_at", "url"])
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
