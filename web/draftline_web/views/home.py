from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.templatetags.static import static
from django.views.decorators.http import require_safe

from draftline.fleet import offers
from draftline_web.views import overview

LANDING_MODELS = 12


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    if request.user.is_authenticated:
        return overview.page(request)
    return render(request, "draftline/landing.html", {"models": offers.on_offer()[:LANDING_MODELS]})


def favicon(request: HttpRequest) -> HttpResponse:
    """Browsers ask for this beside answers that have no head to name an icon in, such as JSON."""
    return redirect(static("draftline/favicon.svg"))
