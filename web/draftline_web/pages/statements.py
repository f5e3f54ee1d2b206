"""The Statements page, its files, and the billing details."""

from datetime import date

from django import forms
from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from draftline.accounts.roles import Ability
from draftline.fleet.rent import report
from draftline.statements import details, document, issuing, lines
from draftline.statements.document import SHOWN_IF_ANY
from draftline_billing.ledger import statements
from draftline_billing.models import Grant, LedgerEntry
from draftline_billing.money import to_cents
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import form_page, refusals_beside, sent, succeeded
from draftline_web.common.routes import DOWNLOAD, FORM, READ, member_page
from draftline_web.common.viewer import Viewer

LINE_NAMES: dict[str, str] = {
    Grant.Source.PURCHASE: "Credit bought",
    Grant.Source.PROMO: "Credit from promo codes",
    Grant.Source.ADMIN: "Credit from an admin",
    LedgerEntry.Kind.CHARGE: "Charges for requests",
    LedgerEntry.Kind.EXPIRY: "Credit that expired",
    LedgerEntry.Kind.REVOCATION: "Credit revoked",
    LedgerEntry.Kind.REFUND: "Refunds of purchases",
    LedgerEntry.Kind.DISPUTE: "Disputes",
    LedgerEntry.Kind.RENT: "Rent of pools",
    LedgerEntry.Kind.ROUNDING: "Rounding of an invoice to cents",
}
MOST_LINES = 200


class DetailsForm(EditForm):
    legal_name = forms.CharField(required=False, max_length=200, help_text="As statements are to show it.")
    tax_id = forms.CharField(required=False, max_length=50, help_text="Such as a VAT number.")
    address = forms.CharField(required=False, widget=forms.Textarea({"rows": 3}))
    contacts = forms.CharField(
        label="Also mail statements to",
        required=False,
        help_text=f"Up to {details.MOST_CONTACTS} addresses, with commas. Owners and billing members get them anyway.",
    )

    def clean_contacts(self) -> list[str]:
        return str(self.cleaned_data["contacts"]).replace(",", " ").split()


@member_page("statements/", "statements", Ability.PAY, READ)
@member_page("statements/<str:month>/", "statements", Ability.PAY, READ)
def page(request: HttpRequest, viewer: Viewer, month: str | None = None) -> HttpResponse:
    organisation = viewer.organisation
    months = statements.months(organisation.wallet_id)
    buyer, itemised = issuing.shown(organisation, months[0] if month is None else _among(months, month))
    statement, is_long = itemised.statement, len(itemised.lines) > MOST_LINES
    given_back = statement.request_refunds_by_source
    amounts = [
        *((source, nanos - given_back[source]) for source, nanos in statement.credits_by_source.items()),
        ("refunded requests", sum(given_back.values())),
        *((kind, nanos) for kind, nanos in statement.others_by_kind.items() if nanos or kind not in SHOWN_IF_ANY),
    ]
    context = {
        "statement": statement,
        "lines": [(LINE_NAMES.get(name, name.capitalize()), nanos) for name, nanos in amounts],
        "itemised": lines.over_all_keys(itemised) if is_long else itemised,
        "rounded_nanos": to_cents(itemised.charges_nanos),
        "is_long": is_long,
        "rent": report.charged_in(organisation, statement.month) if itemised.rent_nanos else [],
        "summaries": statements.summaries(organisation.wallet_id, months),
        "buyer": buyer,
        "due": document.what_is_due(organisation, statement.closing_nanos),
        "contacts": details.of(organisation).contacts,
        "retention_days": settings.RETENTION_DAYS,
    }
    return render(request, "draftline/statements/page.html", context)


@member_page("statements/<str:month>.pdf", "statement_pdf", Ability.PAY, DOWNLOAD, form="pdf")
@member_page("statements/<str:month>.csv", "statement_csv", Ability.PAY, DOWNLOAD, form="csv")
def file(request: HttpRequest, viewer: Viewer, month: str, form: str) -> HttpResponse:
    return issuing.download(viewer.organisation, _among(statements.months(viewer.organisation.wallet_id), month), form)


@member_page("statements/details/", "billing_details", Ability.PAY, FORM)
def change_details(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    back = reverse("statements")
    with editing(request, viewer.organisation):
        now = details.of(viewer.organisation)
        form = DetailsForm(sent(request), initial=vars(now) | {"contacts": ", ".join(now.contacts)})
        if form.is_valid():
            with refusals_beside(form):
                details.change(viewer.member, **form.changes())
                return succeeded(request, "Your billing details are saved.", back)
    says = "They go on statements from now on. One that has been issued never changes."
    return form_page(request, form, title="Billing details", button="Save details", back=back, says=says)


def _among(months: list[date], typed: str) -> date:
    if (month := statements.parse_month(typed)) is None or month not in months:
        raise Http404
    return month
