"""Live updates of an open page. It asks when the gateway reports a change, and once a minute for a new ticket."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from draftline.accounts.roles import Ability
from draftline_web.common.routes import READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages import credits, keys, overview, requests

# The pages that have live parts beside the header's balance.
LIVE_CONTEXTS = {
    "keys": keys.live_context,
    "overview": overview.live_context,
    "credits": credits.live_context,
    "requests": requests.live_context,
}


@member_page("live/", "live", Ability.SEE, READ)
def changes(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    """The parts of the open page that follow the wallet. htmx puts each in place by its id."""
    until = request.GET.get("until", "")
    if request.GET.get("seen") == viewer.version and not (until and until <= overview.mark(timezone.now())):
        return HttpResponse(status=204, headers={"x-ticket": viewer.ticket})
    page = request.GET.get("page", "")
    context = LIVE_CONTEXTS[page](request, viewer) if page in LIVE_CONTEXTS else None
    response = render(request, f"draftline/{page if context else 'live'}/changes.html", context)
    response["x-ticket"] = viewer.ticket
    return response
