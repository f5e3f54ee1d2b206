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
from draftline.payments import buying
from draftline.site import profile
from draftline.statements import details, lines
from draftline.statements.lines import ItemisedMonth, to_cents
from draftline_billing.models import Grant, LedgerEntry
from draftline_billing.money import format_usd
from draftline_billing.reports import statements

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
    statements.CLOSING: "Closing balance",
}
ROUNDING = "Rounding to cents"


class Party(NamedTuple):
    legal_name: str
    address: str
    tax_id: str


class TopUp(NamedTuple):
    on: date
    description: str
    credit_nanos: int
    paid_nanos: int  # with any tax
    link: str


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
    purchases: list[TopUp]

    @property
    def month(self) -> date:
        return self.itemised.statement.month

    @property
    def balance_rounding_nanos(self) -> int:
        """The rounded closing balance, less the sum of the rounded rows above it."""
        *rows, closing = (to_cents(by_source.total()) for by_source in self.balance.values())
        return closing - sum(rows)


def compose(organisation: Organisation, month: date) -> Document:
    site = profile.read()
    return Document(
        number=f"{month:%Y-%m}-{organisation.pk:06d}",
        issued_at=timezone.now(),
        site_name=site.name,
        support_email=site.support_email,
        seller=Party(site.legal_name or site.name, site.address, site.tax_id),
        buyer=buyer_now(organisation),
        balance={
            _MOVEMENTS[name]: row for name, row in statements.movements_by_source(organisation.wallet_id, month).items()
        },
        itemised=lines.read(organisation, month),
        purchases=_purchases(organisation, month),
    )


def buyer_now(organisation: Organisation) -> Party:
    buyer = details.of(organisation)
    return Party(buyer.legal_name or organisation.name, buyer.address, buyer.tax_id)


def what_is_due(closing_nanos: int) -> str:
    if closing_nanos >= 0:
        return "Credit is prepaid, so nothing is due."
    return f"{format_usd(-closing_nanos)} is owed, after a refund or a dispute. The next credit pays that first."


def link_to(organisation: Organisation, page: str, argument: object) -> str:
    return links.absolute(reverse(page, args=[argument], query={current_organisation.FIELD: organisation.slug}))


def _purchases(organisation: Organisation, month: date) -> list[TopUp]:
    start, end = statements.bounds(month)
    paid = buying.payments_of(organisation).filter(grant__created_at__gte=start, grant__created_at__lt=end)
    columns = "grant__created_at", "grant__description", "credit_nanos", "paid_nanos", "reference"
    return [
        TopUp(at.date(), description, credit_nanos, paid_nanos, link_to(organisation, "invoice", reference))
        for at, description, credit_nanos, paid_nanos, reference in paid.order_by("grant").values_list(*columns)
    ]
