"""Mail about invoices and credit lines. Each notice has a key for its occasion, so it is queued once."""

import logging
from datetime import timedelta

from django.db.models import CharField, Exists, F, Max, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Cast, Concat
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.core import links
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline.statements import issuing
from draftline_billing.database import utc_today
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Invoice

REMIND_BEFORE, REMIND_EVERY = timedelta(days=3), timedelta(days=7)
LINE_WARNING_PERCENT = 80

logger = logging.getLogger(__name__)


def send_due() -> None:
    invoices = Invoice.objects.select_related("wallet__organisation")
    # One that is being made again at Stripe waits for its new page.
    payable = invoices.filter(status=Invoice.Status.OPEN).exclude(customer__isnull=False, url="")
    for invoice in _untold(payable, "issued"):
        _tell_issued(invoice)
    for invoice in _untold(invoices.filter(status=Invoice.Status.PAID), "paid"):
        _tell(invoice, "paid", "is paid", f"We have received {format_usd(invoice.paid_nanos)} for it. Thank you.")
    for invoice in _untold(invoices.filter(status=Invoice.Status.VOID).exclude(due_at=None), "voided"):
        _tell(invoice, "voided", "is withdrawn", "Do not pay it. Anything that is still owed goes on the next invoice.")
    for invoice in _untold(invoices.filter(status=Invoice.Status.COVERED).exclude(due_at=None), "covered"):
        _tell(invoice, "covered", "is covered by your credit", "Credit that you have since had pays it. Do not pay it.")
    now = timezone.now()
    for invoice in payable.filter(due_at__lte=now + REMIND_BEFORE):
        assert invoice.due_at
        if invoice.is_overdue:  # a job that is late sends only the latest
            week = (now - invoice.due_at) // REMIND_EVERY
            _tell(invoice, "overdue", "is overdue", _how_to_pay(invoice, "was"), occasion=f"overdue:{week}")
        elif invoice.due_days > REMIND_BEFORE.days:
            _tell(invoice, "due_soon", f"is due on {invoice.due_at:%Y-%m-%d}", _how_to_pay(invoice, "is"))
    _warn_of_lines()


def tell_stopped(invoice: Invoice, occasion: object) -> None:
    body = f"New requests are refused until it is paid. {_how_to_pay(invoice, 'was')}"
    _tell(invoice, "stopped", "is overdue, so your requests are stopped", body, occasion=f"stopped:{occasion}")


def _untold(invoices: QuerySet[Invoice], news: str) -> QuerySet[Invoice]:
    pk, reversals = Cast("pk", CharField()), Cast("reversals", CharField())
    keyed = invoices.annotate(key=Concat(Value("invoice:"), pk, Value(f":{news}:"), reversals))
    return keyed.filter(~Exists(Notice.objects.filter(key=OuterRef("key"))))


def _tell_issued(invoice: Invoice) -> None:
    try:
        issuing.issue(invoice.wallet.organisation, invoice.month)
    except Exception as error:  # such as that the site has no legal name yet
        logger.warning("The mail of %s has no statement: %s", invoice, error)
    lines = "\n".join(f"{line.description}: {format_usd(line.nanos)}" for line in invoice.lines)
    body = f"{lines}\nTotal: {format_usd(invoice.total_nanos)}\n\n{_how_to_pay(invoice, 'is')}"
    subject = "is open again, as a payment was reversed" if invoice.reversals else f"for {invoice.month:%B %Y}"
    _tell(invoice, "issued", subject, body)


def _how_to_pay(invoice: Invoice, tense: str) -> str:
    how = f"Pay by card or bank transfer: {invoice.url}" if invoice.url else "Pay as agreed, and quote its number."
    return f"{format_usd(invoice.unpaid_nanos)}, before any tax, {tense} due on {invoice.due_at:%Y-%m-%d}. {how}"


def _tell(invoice: Invoice, news: str, subject: str, body: str, occasion: str = "") -> None:
    organisation = invoice.wallet.organisation
    data = {"number": invoice.number, "month": f"{invoice.month:%Y-%m}", "due_at": invoice.due_at}
    notices.queue(
        organisation,
        key=f"invoice:{invoice.pk}:{occasion or news}:{invoice.reversals}",
        subject=f"Invoice {invoice.number} {subject}",
        body=f"To {organisation.name}.\n\n{body}\n\nYour invoices: {links.absolute('/invoices/')}\n",
        # With its statement, it also reaches the billing contacts.
        statement=organisation.statements.filter(month=invoice.month).only("pk").first(),
        events={f"invoice.{news}": {**data, "total_nanos": invoice.total_nanos, "unpaid_nanos": invoice.unpaid_nanos}},
    )


def _warn_of_lines() -> None:
    """Warn when most of a line is used: once for each limit, and again in a new month or after new credit."""
    most = F("wallet__credit_line_nanos") / 100 * LINE_WARNING_PERCENT
    near = Organisation.objects.filter(wallet__credit_line_nanos__gt=0, wallet__debt_nanos__gte=most)
    last_grant = Max("wallet__grants", filter=Q(wallet__grants__is_request_refund=False))
    for organisation in near.select_related("wallet").annotate(last_grant=last_grant):
        limit_nanos, balance_nanos = organisation.wallet.credit_line_nanos, organisation.wallet.balance_nanos
        notices.queue(
            organisation,
            key=f"credit-line:{organisation.pk}:{utc_today():%Y-%m}:{limit_nanos}:{organisation.last_grant}",
            subject=f"{LINE_WARNING_PERCENT}% of your credit line is used",
            body=(
                f"{organisation.name} owes {format_usd(-balance_nanos)}, and its credit line is "
                f"{format_usd(limit_nanos)}. Requests are refused once that is reached.\n\n"
                f"Pay an invoice, or add credit: {links.absolute('/credits/')}\n"
            ),
            events={"credit_line.warning": {"credit_line_nanos": limit_nanos, "balance_nanos": balance_nanos}},
        )
