"""Setting an organisation's prices and credit line, and collecting its invoices."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from draftline.accounts.models import Organisation, User
from draftline.catalogue.models import Contract
from draftline.contracts import prices, terms
from draftline.contracts.terms import END_CONTRACT, SET_LINE, SET_PRICES
from draftline.invoices import collecting
from draftline.invoices.collecting import CHANGES_INVOICES, RECORD_PAYMENT, REVERSE_PAYMENT, VOID
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Invoice, InvoicePayment
from draftline_web.common.editing import editing
from draftline_web.common.forms import succeeded
from draftline_web.common.routes import ACT, FORM, staff_page
from draftline_web.console.forms import ActionForm, action_page, attempt
from draftline_web.console.organisations import address_of


class PricesForm(ActionForm):
    def changes(self) -> dict[str, Any]:
        """An empty end is left out, so that a contract that replaces another keeps its end."""
        return {name: value for name, value in super().changes().items() if value is not None or name != "ends_at"}


@staff_page("organisations/<int:pk>/prices/", "contract_prices", SET_PRICES.permission, FORM)
def set_prices(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        PricesForm(SET_PRICES, request),
        organisation := get_object_or_404(Organisation, pk=pk),
        title=f"Contract prices for {organisation.name}",
        says="Give a discount, or a model and its prices for a million tokens. Only this organisation sees them.",
        button="Save",
        done="Its prices are saved.",
        back=address_of(organisation),
    )


@staff_page("organisations/<int:pk>/credit-line/", "credit_line", SET_LINE.permission, FORM)
def set_line(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    with editing(request, organisation := get_object_or_404(Organisation, pk=pk)):
        now = terms.of(organisation)
        stored = {"credit_line_nanos": now.wallet.credit_line_nanos, "invoice_due_days": now.invoice_due_days}
        return action_page(
            request,
            staff,
            ActionForm(SET_LINE, request, stored),
            organisation,
            title=f"Credit line of {organisation.name}",
            says=f"Its balance is {format_usd(now.wallet.balance_nanos)}. Lowering the line stops only new requests.",
            button="Save",
            done="Its credit line is saved.",
            back=address_of(organisation),
        )


@staff_page("organisations/contracts/<int:pk>/end/", "end_contract", END_CONTRACT.permission, FORM)
def end_contract(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    contract, form = get_object_or_404(Contract, pk=pk), ActionForm(END_CONTRACT, request)
    page = {"title": f"End a contract of {contract.organisation.name}", "says": f"{prices.in_words(contract)}."}
    back = address_of(contract.organisation)
    return action_page(request, staff, form, contract, button="Save", done="Its end is saved.", back=back, **page)


@staff_page("organisations/invoices/<int:pk>/payment/", "record_payment", RECORD_PAYMENT.permission, FORM)
def record_payment(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    def done(paid: InvoicePayment) -> str:
        return f"Recorded {format_usd(paid.grant.amount_nanos)}."

    return action_page(
        request,
        staff,
        ActionForm(RECORD_PAYMENT, request),
        invoice := get_object_or_404(Invoice, pk=pk),
        title=f"Record a payment of {invoice}",
        says=f"{format_usd(invoice.unpaid_nanos)} is unpaid. This is for money that did not come through Stripe.",
        button="Record",
        done=done,
        back=address_of(invoice.wallet.organisation),
    )


@staff_page("organisations/invoice-payments/<int:pk>/reverse/", "reverse_payment", REVERSE_PAYMENT.permission, FORM)
def reverse_payment(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        ActionForm(REVERSE_PAYMENT, request),
        paid := get_object_or_404(InvoicePayment, pk=pk),
        title=f"Reverse a payment of {format_usd(paid.grant.amount_nanos)}?",
        says="Its credit is taken back. If it had completed the invoice, that is open again.",
        button="Reverse",
        is_grave=True,
        done="The payment is reversed.",
        back=address_of(paid.invoice.wallet.organisation),
    )


@staff_page("organisations/invoices/<int:pk>/void/", "void_invoice", VOID.permission, FORM)
def void(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    return action_page(
        request,
        staff,
        ActionForm(VOID, request),
        invoice := get_object_or_404(Invoice, pk=pk),
        title=f"Void {invoice}?",
        says="What is still owed goes on the next invoice. To forgive it, grant that much credit instead.",
        button="Void",
        is_grave=True,
        done="The invoice is void.",
        back=address_of(invoice.wallet.organisation),
    )


@staff_page("organisations/<int:pk>/stop/", "stop_account", CHANGES_INVOICES, ACT)
def stop(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    organisation = get_object_or_404(Organisation, pk=pk)
    attempt(request, lambda: collecting.stop(organisation, staff), "Its new requests are refused until it pays.")
    return redirect(address_of(organisation))


@staff_page("organisations/<int:pk>/restore/", "restore_account", CHANGES_INVOICES, ACT)
def restore(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    collecting.restore(organisation := get_object_or_404(Organisation, pk=pk), staff)
    return succeeded(request, "Its requests work again.", address_of(organisation))
