"""Open pages ask here twice a second, so the usual answer, that nothing changed, must cost next to nothing."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from draftline_web.viewer import Viewer, signed_in
from draftline_web.views import credits, overview

# The pages that have live parts beside the header's balance.
LIVE_CONTEXTS = {"overview": overview.live_context, "credits": credits.live_context}


@require_safe
@signed_in
def changes(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    """The parts of the open page that follow the wallet. htmx puts each in place by its id."""
    if request.GET.get("seen") == viewer.version:
        return HttpResponse(status=204)
    page = request.GET.get("page", "")
    if page not in LIVE_CONTEXTS:
        return render(request, "draftline/live/changes.html")
    return render(request, f"draftline/{page}/changes.html", LIVE_CONTEXTS[page](request, viewer))
