"""What staff do about an invoice: record a payment or reverse one, void it, and stop or restore its organisation."""

import uuid

from django.db import transaction
from django.db.models import Q, QuerySet

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline.invoices import reminders
from draftline_billing.models import Wallet
from draftline_billing.money import NANOS_PER_CENT
from draftline_billing.payments import invoices
from draftline_billing.payments.models import Invoice, InvoicePayment


def every() -> QuerySet[Invoice]:
    return Invoice.objects.select_related("wallet__organisation").prefetch_related("payments__grant").order_by("-pk")


def sent_to(organisation: Organisation) -> QuerySet[Invoice]:
    """The invoices that an organisation sees."""
    return every().filter(Q(due_at__isnull=False) | Q(status=Invoice.Status.PAID), wallet=organisation.wallet_id)


def find(number: str) -> Invoice:
    if found := every().filter(number=one_line(number, what="number", max_length=40, param="number")).first():
        return found
    raise not_found(f"There is no invoice {number!r}. list-invoices shows their numbers.")


def find_payment(payment_id: int) -> InvoicePayment:
    if found := InvoicePayment.objects.filter(pk=payment_id).first():
        return found
    raise not_found("No invoice has a payment with that id. list-invoices shows them.")


@transaction.atomic
def record_payment(
    invoice: Invoice, actor: Actor, *, reference: str, amount_nanos: int | None = None
) -> InvoicePayment:
    reference = one_line(reference, what="reference", max_length=100, param="reference")
    if amount_nanos and amount_nanos % NANOS_PER_CENT:
        raise DraftlineError("A payment is in whole cents. Use at most two decimal places.", param="amount")
    paid = invoices.record_payment(invoice, amount_nanos, note=reference)
    _log(actor, "payment_recorded", invoice, payment=paid.pk, nanos=paid.grant.amount_nanos, reference=reference)
    return paid


@transaction.atomic
def reverse_payment(paid: InvoicePayment, actor: Actor, *, reason: str) -> None:
    reason = _reason(reason)
    invoices.reverse_payment(paid)
    _log(actor, "payment_reversed", paid.invoice, payment=paid.pk, nanos=paid.grant.amount_nanos, reason=reason)


@transaction.atomic
def void(invoice: Invoice, actor: Actor, *, reason: str) -> None:
    reason = _reason(reason)
    invoices.void(invoice)
    _log(actor, "voided", invoice, reason=reason)


@transaction.atomic
def stop(organisation: Organisation, actor: Actor) -> None:
    """Refuse an organisation's new requests until it has no overdue invoice, or staff restore it."""
    invoices.apply_other_credit(wallet := organisation.wallet_id)  # which also locks the wallet
    if (invoice := invoices.overdue().filter(wallet=wallet).order_by("month").first()) is None:
        raise conflict(f"{organisation.slug} owes nothing that is overdue. To stop it for another reason, suspend it.")
    if Wallet.objects.filter(pk=wallet, is_stopped=False).update(is_stopped=True):
        _log(actor, "account_stopped", invoice)
        reminders.tell_stopped(invoice, uuid.uuid4())


@transaction.atomic
def restore(organisation: Organisation, actor: Actor) -> None:
    if Wallet.objects.filter(pk=organisation.wallet_id, is_stopped=True).update(is_stopped=False):
        audit_log.record(actor, "invoice.account_restored", organisation)


def _log(actor: Actor, action: str, invoice: Invoice, **details: object) -> None:
    audit_log.record(actor, f"invoice.{action}", invoice.wallet.organisation, invoice=invoice.number, **details)


def _reason(typed: str) -> str:
    return one_line(typed, what="reason", max_length=200, param="reason")


CHANGES_INVOICES = "payments.change_invoice"
_REASON = Field("reason", Kind.TEXT, "Reason", "For the audit log.", required=True)
RECORD_PAYMENT = Action(
    "NewInvoicePayment",
    "payments.add_invoicepayment",
    record_payment,
    (
        Field(
            "reference", Kind.TEXT, "Reference", "Such as the bank's. An invoice takes each one once.", required=True
        ),
        Field(
            "amount_nanos",
            Kind.USD,
            "Amount (USD)",
            "Before any tax. Any excess becomes credit. Empty: all that is unpaid.",
            clearable=True,
            least=1,
        ),
    ),
)
REVERSE_PAYMENT = Action("PaymentReversal", "payments.change_invoicepayment", reverse_payment, (_REASON,))
VOID = Action("InvoiceVoiding", CHANGES_INVOICES, void, (_REASON,))
