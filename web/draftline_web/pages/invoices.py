"""The Invoices page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.invoices import collecting
from draftline_web.common.paging import page_of
from draftline_web.common.routes import READ, member_page
from draftline_web.common.viewer import Viewer


@member_page("invoices/", "invoices", Ability.PAY, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return render(
        request, "draftline/invoices/page.html", {"invoices": page_of(collecting.sent_to(viewer.organisation), request)}
    )
