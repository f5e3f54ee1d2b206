from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from draftline.promos import sign_up_codes


def link(request: HttpRequest) -> HttpResponse:
    """`/signup`, perhaps with a promo code. Following a link must not redeem it for someone who is signed in."""
    has_code = request.user.is_authenticated and sign_up_codes.PARAMETER in request.GET
    query = request.GET.urlencode(safe="/")
    return redirect(reverse("credits" if has_code else "account_signup") + (f"?{query}" if query else ""))
