"""Middleware for all pages, those of allauth and the admin too."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from draftline.core.errors import DraftlineError

# The one picture that is not a file is the QR code for an authenticator.
_POLICY = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
# Browsers apply `form-action` to the redirect that follows a form.
_SIGN_IN_ORIGINS = {"github": "https://github.com", "google": "https://accounts.google.com"}
PAGES_THAT_NEED_MAIL = {
    "account_email",
    "account_email_verification_sent",
    "account_reset_password",
    "account_reset_password_done",
}


class ContentSecurityPolicy(MiddlewareMixin):
    """Sets the header that forbids inline scripts and styles, and anything from another host."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        origins = [origin for name, origin in _SIGN_IN_ORIGINS.items() if name in settings.SOCIALACCOUNT_PROVIDERS]
        targets = " ".join(["'self'", *(origins if request.path.startswith("/accounts/") else [])])
        response.headers.setdefault("content-security-policy", f"{_POLICY}; form-action {targets}")
        return response


class SayWhenMailIsOff(MiddlewareMixin):
    """Replaces the pages that need mail while it is off, or allauth would tell people to wait for it in vain."""

    def process_view(self, request: HttpRequest, view: Callable[..., object], *_: object) -> HttpResponse | None:
        if (
            not settings.MAIL_ENABLED
            and request.resolver_match
            and request.resolver_match.url_name in PAGES_THAT_NEED_MAIL
        ):
            return render(request, "draftline/mail_off.html")
        return None


class ExplainRefusals(MiddlewareMixin):
    """Shows a `DraftlineError` that no form has caught as a page, with its own status and message."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, DraftlineError):
            return None
        page = render_to_string("draftline/refused.html", {"error": error}, request)
        return HttpResponse(page, status=error.status, headers=error.headers)
