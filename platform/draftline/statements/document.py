"""A statement's content, in the words that its PDF and its CSV file share."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from django.urls import reverse
from django.utils import timezone

from draftline.accounts import current_organisation
from draftline.accounts.models import Organisation
from draftline.core import links
from draftline.fleet.rent import report
from draftline.fleet.rent.report import Rent
from draftline.payments import buying
from draftline.site import profile
from draftline.statements import details, lines
from draftline.statements.lines import ItemisedMonth
from draftline_billing.ledger import statements
from draftline_billing.models import Grant, LedgerEntry, Wallet
from draftline_billing.money import format_usd, to_cents

SOURCES = {
    Grant.Source.PURCHASE.value: "Paid credit",
    Grant.Source.PROMO.value: "Promo credit",
    Grant.Source.ADMIN.value: "Credit from staff",
    statements.DEBT: "Owed",
}
CREDIT_ADDED = "Credit added"
_MOVEMENTS = {
    statements.OPENING: "Opening balance",
    LedgerEntry.Kind.GRANT: CREDIT_ADDED,
    LedgerEntry.Kind.CHARGE: "Charges",
    LedgerEntry.Kind.EXPIRY: "Expired",
    LedgerEntry.Kind.REVOCATION: "Revoked",
    LedgerEntry.Kind.REFUND: "Refunded",
    LedgerEntry.Kind.DISPUTE: "Disputed",
    LedgerEntry.Kind.RENT: "Rent",
    LedgerEntry.Kind.ROUNDING: "Rounding of an invoice",
    statements.CLOSING: "Closing balance",
}
ROUNDING = "Rounding to cents"
SHOWN_IF_ANY = (LedgerEntry.Kind.RENT, LedgerEntry.Kind.ROUNDING)  # a prepaid organisation has neither


class Party(NamedTuple):
    legal_name: str
    address: str
    tax_id: str


class TopUp(NamedTuple):
    on: date
    description: str
    credit_nanos: int
    paid_nanos: int  # with any tax
    link: str  # empty for a payment of an invoice that Stripe has no receipt of


@dataclass(frozen=True, slots=True)
class Document:
    number: str
    issued_at: datetime
    site_name: str
    support_email: str
    seller: Party
    buyer: Party
    balance: dict[str, Counter[str]]  # from the opening balance to the closing one, each by source
    itemised: ItemisedMonth
    rent: list[Rent]
    purchases: list[TopUp]
    due: str

    @property
    def month(self) -> date:
        return self.itemised.statement.month

    @property
    def balance_rounding_nanos(self) -> int:
        """The rounded closing balance, less the sum of the rounded rows above it."""
        *rows, closing = (to_cents(by_source.total()) for by_source in self.balance.values())
        return closing - sum(rows)


def compose(organisation: Organisation, month: date) -> Document:
    site, itemised = profile.read(), lines.read(organisation, month)
    movements = statements.movements_by_source(organisation.wallet_id, month)
    return Document(
        number=number_of(organisation, month),
        issued_at=timezone.now(),
        site_name=site.name,
        support_email=site.support_email,
        seller=Party(site.legal_name or site.name, site.address, site.tax_id),
        buyer=buyer_now(organisation),
        balance={_MOVEMENTS[name]: row for name, row in movements.items() if row.total() or name not in SHOWN_IF_ANY},
        itemised=itemised,
        rent=report.charged_in(organisation, month),
        purchases=_purchases(organisation, month),
        due=what_is_due(organisation, itemised.statement.closing_nanos),
    )


def number_of(organisation: Organisation, month: date) -> str:
    """The number of a month's statement, and of its invoice."""
    return f"{month:%Y-%m}-{organisation.pk:06d}"


def buyer_now(organisation: Organisation) -> Party:
    buyer = details.of(organisation)
    return Party(buyer.legal_name or organisation.name, buyer.address, buyer.tax_id)


def what_is_due(organisation: Organisation, closing_nanos: int) -> str:
    if Wallet.objects.filter(pk=organisation.wallet_id, is_invoiced=True).exists():
        return (
            f"{format_usd(-closing_nanos)} is owed, and is paid by invoice."
            if closing_nanos < 0
            else "Nothing is owed."
        )
    if closing_nanos >= 0:
        return "Credit is prepaid, so nothing is due."
    return f"{format_usd(-closing_nanos)} is owed, after a refund or a dispute. The next credit pays that first."


def link_to(organisation: Organisation, page: str, argument: object) -> str:
    return links.absolute(reverse(page, args=[argument], query={current_organisation.FIELD: organisation.slug}))


def _purchases(organisation: Organisation, month: date) -> list[TopUp]:
    start, end = statements.bounds(month)
    paid = buying.payments_of(organisation).filter(grant__created_at__gte=start, grant__created_at__lt=end)
    columns = "grant__created_at", "grant__description", "credit_nanos", "paid_nanos", "reference"
    top_ups = [
        TopUp(at.date(), description, credit_nanos, paid_nanos, link_to(organisation, "invoice", reference))
        for at, description, credit_nanos, paid_nanos, reference in paid.order_by("grant").values_list(*columns)
    ]
    granted = Grant.objects.filter(wallet=organisation.wallet_id, created_at__gte=start, created_at__lt=end)
    for grant in granted.filter(invoice_payment__isnull=False, payment=None).order_by("pk"):
        top_ups.append(TopUp(grant.created_at.date(), grant.description, grant.amount_nanos, grant.amount_nanos, ""))
    return sorted(top_ups, key=lambda each: each.on)
