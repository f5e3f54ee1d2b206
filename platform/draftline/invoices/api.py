"""The routes for an organisation's invoices, and staff's for collecting them."""

from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts import organisations
from draftline.accounts.api import OrganisationFilter
from draftline.accounts.permissions import MemberAccess, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, perform, validated
from draftline.invoices import collecting
from draftline.invoices.collecting import CHANGES_INVOICES, RECORD_PAYMENT, REVERSE_PAYMENT, VOID
from draftline_billing.payments.models import Invoice, InvoicePayment


class InvoiceLineOut(Shape):
    description = serializers.CharField()
    amount = Usd(source="nanos")


class InvoicePaymentOut(Shape):
    id = serializers.IntegerField()
    method = serializers.CharField(help_text=f"One of: {', '.join(InvoicePayment.Method.values)}.")
    reference = serializers.CharField(source="note")
    amount = Usd(source="grant.amount_nanos")
    refunded = Usd(source="grant.refunded_nanos", help_text="Or reversed by staff.")
    created_at = serializers.DateTimeField(source="grant.created_at")


class InvoiceOut(Shape):
    """Its amounts are before any tax."""

    number = serializers.CharField(help_text="Its month's statement has the same.")
    month = serializers.DateField(format="%Y-%m")
    status = serializers.CharField(help_text=f"One of: {', '.join(Invoice.Status.values)}.")
    overdue = serializers.BooleanField(source="is_overdue")
    due_at = serializers.DateTimeField(allow_null=True)
    lines = InvoiceLineOut(many=True, help_text="They add up to the total, exactly. The last is the rounding.")
    total = Usd(source="total_nanos")
    paid = Usd(source="paid_nanos")
    unpaid = Usd(source="unpaid_nanos")
    url = serializers.CharField(help_text="Stripe's page for paying it. Empty if it has none.")
    payments = InvoicePaymentOut(many=True)


class StaffInvoice(InvoiceOut):
    organisation = serializers.CharField(source="wallet.organisation", help_text="Its slug.")
    problem = serializers.CharField(help_text="Why Stripe does not have it as the books do. Empty if it does.")


@route("GET /api/v1/invoices", MemberAccess(Ability.PAY, (Scope.BILLING_READ,)), lists=InvoiceOut)
def list_own_invoices(request: Request) -> QuerySet[Invoice]:
    """The organisation's invoices, newest first."""
    return collecting.sent_to(organisation_of(request))


@route("GET /api/v1/receivables", Staff("payments.view_invoice"), query=OrganisationFilter, lists=StaffInvoice)
def list_invoices(request: Request) -> QuerySet[Invoice]:
    """Staff: every organisation's invoices, newest first."""
    reference = validated(OrganisationFilter, request.query_params).get("organisation")
    return collecting.every().filter(**{"wallet": organisations.find(reference).wallet_id} if reference else {})


@route("POST /api/v1/receivables/<str:number>/payments", RECORD_PAYMENT, shows=StaffInvoice, status=201)
def record_payment(request: Request, number: str) -> Invoice:
    """Staff: record a payment of an invoice that was made outside Stripe."""
    perform(RECORD_PAYMENT, request, collecting.find(number))
    return collecting.find(number)


@route("POST /api/v1/receivables/payments/<int:pk>/reverse", REVERSE_PAYMENT, shows=StaffInvoice)
def reverse_payment(request: Request, pk: int) -> Invoice:
    """Staff: take back a payment that was recorded by mistake, or has bounced."""
    perform(REVERSE_PAYMENT, request, paid := collecting.find_payment(pk))
    return collecting.find(paid.invoice.number)


@route("POST /api/v1/receivables/<str:number>/void", VOID, shows=StaffInvoice)
def void_invoice(request: Request, number: str) -> Invoice:
    """Staff: withdraw an invoice. What is still owed goes on the next one."""
    perform(VOID, request, invoice := collecting.find(number))
    return invoice


@route("PUT /api/v1/organisations/<str:reference>/stop", Staff(CHANGES_INVOICES))
def stop_account(request: Request, reference: str) -> None:
    """Staff: refuse an organisation's new requests until it has paid its overdue invoices."""
    collecting.stop(organisations.find(reference), user_of(request))


@route("DELETE /api/v1/organisations/<str:reference>/stop", Staff(CHANGES_INVOICES))
def restore_account(request: Request, reference: str) -> None:
    """Staff: let a stopped organisation make requests again."""
    collecting.restore(organisations.find(reference), user_of(request))
