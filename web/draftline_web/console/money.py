"""What the site has earned, what it owes, and whether the books balance."""

from datetime import UTC, datetime, time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from draftline.accounts.models import User
from draftline.invoices import collecting
from draftline.reports import margins
from draftline.usage import audit_runs
from draftline_billing.ledger.statements import DEBT
from draftline_billing.models import Grant
from draftline_billing.payments.models import Invoice
from draftline_billing.reports import balance_sheet
from draftline_web.common.routes import ACT, READ, staff_page

DAYS = (1, 7, 30, 365)
MOST_INVOICES = 100


@staff_page("money/", "money", "billing.view_ledgerentry", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    days = next((each for each in DAYS if str(each) == request.GET.get("days")), margins.DEFAULT_DAYS)
    report = margins.report(days=days)
    now = balance_sheet.read()
    taken = {"Spent": now.spent, "Expired": now.expired, "Revoked": now.revoked, "Refunded": now.refunded}
    taken |= {name: it for name, it in (("Paid a debt", now.settled), ("Rounding", now.rounded)) if any(it.values())}
    columns = now.given, *taken.values(), now.outstanding
    names = dict(Grant.Source.choices) | ({DEBT: "Owed to the site"} if any(each[DEBT] for each in columns) else {})
    context = {
        "days": days,
        "choices": DAYS,
        "report": report,
        "sold_nanos": balance_sheet.sold_since(datetime.combine(report.start, time(), UTC)),
        "unspent_nanos": now.unspent_nanos,
        "owed_nanos": -now.outstanding[DEBT],
        "invoices": collecting.every().filter(status__in=Invoice.UNPAID).order_by("due_at", "pk")[:MOST_INVOICES],
        "taken": list(taken),
        "sources": [(name, [column[source] for column in columns]) for source, name in names.items()],
        "totals": [column.total() for column in columns],
        "audit": audit_runs.latest_run(),
        "pending": audit_runs.pending_run(),
    }
    return render(request, "draftline/console/money.html", context)


@staff_page("money/audit/", "audit", "billing.view_ledgerentry", ACT)
def ask_for_audit(request: HttpRequest, staff: User) -> HttpResponse:
    audit_runs.request_run()
    return redirect("console:money")
