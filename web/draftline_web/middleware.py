"""Rules for all pages, those of allauth and the admin too."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
PAGES_THAT_NEED_MAIL = {
    "account_email",
    "account_email_verification_sent",
    "account_reset_password",
    "account_reset_password_done",
}


class ContentSecurityPolicy(MiddlewareMixin):
    """No inline script or style, and nothing from another host."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.headers.setdefault("content-security-policy", CONTENT_SECURITY_POLICY)
        return response


class SayWhenMailIsOff(MiddlewareMixin):
    """allauth would tell people to wait for mail that is never sent."""

    def process_view(self, request: HttpRequest, view: Callable[..., object], *_: object) -> HttpResponse | None:
        if (
            not settings.MAIL_ENABLED
            and request.resolver_match
            and request.resolver_match.url_name in PAGES_THAT_NEED_MAIL
        ):
            return render(request, "draftline/mail_off.html")
        return None
