"""Issuing a month's statement, once. The jobs issue last month's; any other is issued when it is first asked for."""

import logging
import time
from dataclasses import replace
from datetime import date

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpResponse

from draftline.accounts.models import Organisation
from draftline.core.errors import conflict
from draftline.outbox import notices
from draftline.site import logo, profile
from draftline.statements import as_csv, document, lines
from draftline.statements.models import Issued
from draftline_billing.ledger import statements
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import LedgerEntry
from draftline_billing.money import format_usd, to_cents

SWEEP_SECONDS = 50

logger = logging.getLogger(__name__)


def sweep() -> None:
    if _seller_is_missing():
        return
    month, deadline = statements.last_month(), time.monotonic() + SWEEP_SECONDS
    unissued = _with_movement(month).filter(~Exists(Issued.objects.filter(organisation=OuterRef("pk"), month=month)))
    for organisation in unissued.order_by("?")[:1000]:  # so that some that keep failing cannot hold up the rest
        if time.monotonic() > deadline:
            return
        try:
            issue(organisation, month)
        except Exception:
            logger.exception("The statement of %s for %s could not be issued.", organisation, f"{month:%Y-%m}")


def issue(organisation: Organisation, month: date) -> Issued:
    """Issue a month's statement, or return the one that was issued before."""
    if earlier := organisation.statements.filter(month=month).first():
        return earlier
    # Entries are dated under the wallet's lock. So once we have had it, the month can get no more.
    with open_journal([organisation.wallet_id]) as journal:
        if journal.now < statements.bounds(month)[1]:
            message = f"{month:%B %Y} has not ended in UTC, so its statement has not been issued."
            raise conflict(message, code="month_open")
    if _seller_is_missing():
        message = "Statements are issued once this site's staff have given its legal name and address. Ask them to."
        raise conflict(message, code="seller_unknown")
    from draftline.statements import as_pdf  # Typst is large, and few processes ever need it

    composed = document.compose(organisation, month)
    issued = Issued(
        organisation=organisation,
        month=month,
        number=composed.number,
        issued_at=composed.issued_at,
        charges_nanos=composed.itemised.charges_nanos,
        closing_nanos=composed.itemised.statement.closing_nanos,
        pdf=as_pdf.write(composed, logo.read()),
        csv=as_csv.write(composed),
    )
    try:
        with transaction.atomic():
            issued.save()
            if month == statements.last_month() and _with_movement(month).filter(pk=organisation.pk).exists():
                _mail(issued, composed.itemised.rent_nanos)
    except IntegrityError:  # another process was first
        return organisation.statements.get(month=month)
    return issued


def catch_up(organisation: Organisation) -> None:
    """Issue every month that has ended with movement, and that the jobs have missed."""
    if not _seller_is_missing():
        for month in statements.months(organisation.wallet_id)[1:]:
            if _with_movement(month).filter(pk=organisation.pk).exists():
                issue(organisation, month)


def shown(organisation: Organisation, month: date) -> tuple[document.Party, lines.ItemisedMonth]:
    """A month's buyer, credit and charges: as they were issued, or else as they would be now."""
    if (content := organisation.statements.filter(month=month).values_list("csv", flat=True).first()) is None:
        return document.buyer_now(organisation), lines.read(organisation, month)
    buyer, charges, added = as_csv.read(bytes(content))
    # The file has credit that paid a debt under no source.
    debt_paid = statements.debt_paid(organisation.wallet_id, month) if added[statements.DEBT] else {}
    statement = statements.read(organisation.wallet_id, month)
    credits = {source: added[source] + debt_paid.get(source, 0) for source in statement.credits_by_source}
    if credits != statement.credits_by_source:  # it was issued while refunded requests were credit from staff
        statement = replace(statement, credits_by_source=credits, request_refunds_by_source=dict.fromkeys(credits, 0))
    return buyer, lines.ItemisedMonth(statement, charges)


def download(organisation: Organisation, month: date, form: str) -> HttpResponse:
    file = issue(organisation, month).files()[form]
    headers = {"content-disposition": f'attachment; filename="{file.name}"', "cache-control": "no-store"}
    return HttpResponse(file.content, content_type=file.content_type, headers=headers)


def _seller_is_missing() -> bool:
    """Whether issuing must wait for the site's legal name and address. An issued statement cannot be corrected."""
    return bool(settings.PRODUCTION) and not profile.read().names_a_seller


def _mail(issued: Issued, rent_nanos: int) -> None:
    organisation, month = issued.organisation, issued.month
    link = document.link_to(organisation, "statements", f"{month:%Y-%m}")
    where = (
        "The organisation is closed, so keep the attached files."
        if organisation.closed_at
        else f"The statement: {link}"
    )
    figures = {
        "charges_nanos": issued.charges_nanos,
        "rent_nanos": rent_nanos,
        "closing_balance_nanos": issued.closing_nanos,
    }
    charged = format_usd(to_cents(issued.charges_nanos + rent_nanos))
    notices.queue(
        organisation,
        key=f"statement:{issued.pk}",
        subject=f"Your statement for {month:%B %Y}",
        body=(
            f"In {month:%B %Y}, {organisation.name} was charged {charged}, and its "
            f"balance closed at {format_usd(to_cents(issued.closing_nanos))}. "
            f"{document.what_is_due(organisation, issued.closing_nanos)}\n\n{where}\n"
        ),
        statement=issued,
        events={"statement.issued": {"number": issued.number, "month": f"{month:%Y-%m}", **figures}},
    )


def _with_movement(month: date) -> QuerySet[Organisation]:
    start, end = statements.bounds(month)
    entries = LedgerEntry.objects.filter(wallet=OuterRef("wallet"), created_at__gte=start, created_at__lt=end)
    return Organisation.objects.filter(Exists(entries))
