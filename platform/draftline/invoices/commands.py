"""`draftline admin`'s commands for invoices."""

from collections.abc import Sequence
from typing import Annotated

import typer

from draftline.accounts import organisations
from draftline.accounts.commands import Org
from draftline.core.commands import Given, Result, command, table
from draftline.invoices import collecting
from draftline.invoices.api import StaffInvoice
from draftline.invoices.collecting import RECORD_PAYMENT, REVERSE_PAYMENT, VOID
from draftline_billing.ledger import wallets
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Invoice

app = typer.Typer()

Number = Annotated[str, typer.Argument(metavar="INVOICE", help="Its number.")]


@command(app)
def list_invoices(
    org: Annotated[str | None, typer.Option(help="Only this organisation's.")] = None,
    unpaid: Annotated[bool, typer.Option("--unpaid", help="Only those that are not paid or void.")] = False,
) -> Result:
    """List invoices, newest first."""
    listed = collecting.every().filter(status__in=Invoice.UNPAID if unpaid else Invoice.Status.values)
    found = list(listed.filter(wallet=organisations.find(org).wallet_id) if org else listed)
    return Result({"invoices": StaffInvoice(found, many=True).data}, _table(found) or "There are none.")


@command(app, RECORD_PAYMENT)
def record_payment(given: Given, number: Number) -> Result:
    """Record a payment of an invoice that was made outside Stripe."""
    RECORD_PAYMENT.run(None, collecting.find(number), **given)
    return _shown(number)


@command(app, REVERSE_PAYMENT)
def reverse_payment(
    given: Given, payment_id: Annotated[int, typer.Argument(metavar="PAYMENT", help="Its id.", max=2**63 - 1)]
) -> Result:
    """Take back a payment that was recorded by mistake, or has bounced."""
    REVERSE_PAYMENT.run(None, paid := collecting.find_payment(payment_id), **given)
    return _shown(paid.invoice.number)


@command(app, VOID)
def void_invoice(given: Given, number: Number) -> Result:
    """Withdraw an invoice. What is still owed goes on the next one."""
    VOID.run(None, collecting.find(number), **given)
    return _shown(number)


@command(app)
def stop_account(org: Org) -> Result:
    """Refuse an organisation's new requests until it has paid its overdue invoices."""
    collecting.stop(organisation := organisations.find(org), None)
    return Result({"org": organisation.slug, "stopped": True}, f"{organisation.slug} is stopped until it pays.")


@command(app)
def restore_account(org: Org) -> Result:
    """Let a stopped organisation make requests again."""
    collecting.restore(organisation := organisations.find(org), None)
    return Result({"org": organisation.slug, "stopped": False}, f"{organisation.slug} is not stopped.")


def _shown(number: str) -> Result:
    invoice = collecting.find(number)
    balance = format_usd(wallets.read(invoice.wallet_id).balance_nanos)
    return Result(dict(StaffInvoice(invoice).data), f"{_table([invoice])}\nThe organisation's balance is {balance}.")


def _table(invoices: Sequence[Invoice]) -> str:
    return table(
        [
            {
                "invoice": each.number,
                "organisation": each.wallet.organisation,
                "status": "overdue" if each.is_overdue else each.status,
                "due": each.due_at and f"{each.due_at:%Y-%m-%d}",
                "total": format_usd(each.total_nanos),
                "paid": format_usd(each.paid_nanos),
                "payments": ",".join(str(paid.pk) for paid in each.payments.all()),
                "problem": each.problem,
            }
            for each in invoices
        ]
    )
