"""Middleware for all pages, those of allauth and the admin too."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject

from draftline.accounts import session_reach
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.sso import sessions
from draftline_web.common.routes import send_to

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
# Of all that is under /accounts/, a confined session gets only these. Any other could give it the whole account.
_OPEN_TO_CONFINED = {
    "account_login",
    "account_logout",
    "account_reauthenticate",
    "account_request_reauthentication_code",
    "account_confirm_reauthentication_code",
    "account_reset_password_from_key",  # its link is a proof of its own
    "account_reset_password_from_key_done",
    "mfa_reauthenticate",
}
_CLOSED_TO_CONFINED = {"close_account", "invitation", "new_organisation"}
_OPEN_TO_WAITING_STAFF = {"staff_sso", "staff_sso_callback", "account_logout", "logo"}


class ContentSecurityPolicy(MiddlewareMixin):
    """Sets the header that forbids inline scripts and styles, and anything from another host."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        origins = [origin for name, origin in _SIGN_IN_ORIGINS.items() if name in settings.SOCIALACCOUNT_PROVIDERS]
        targets = " ".join(["'self'", *(origins if request.path.startswith("/accounts/") else [])])
        response.headers.setdefault("content-security-policy", f"{_POLICY}; form-action {targets}")
        return response


class SingleSignOn(MiddlewareMixin):
    """Keeps a confined session from the account behind it, and sends staff to their provider if it is required."""

    def process_request(self, request: HttpRequest) -> None:
        vars(request)["user"] = SimpleLazyObject(lambda: sessions.user_of(request))

    def process_view(self, request: HttpRequest, view: Callable[..., object], *_: object) -> HttpResponse | None:
        name = request.resolver_match.url_name if request.resolver_match else None
        if name not in _OPEN_TO_WAITING_STAFF and sessions.awaits_staff_provider(request):
            if not request.path.startswith(("/api/", "/v1/")):
                return send_to(request, reverse("staff_sso"))
            refusal = DraftlineError("Staff must sign in at /sso/staff/.", status=403, code="sso_required")
            return JsonResponse(openai_envelope(refusal), status=refusal.status)
        is_allauths = request.path.startswith("/accounts/") and name not in _OPEN_TO_CONFINED
        is_in_vain = name == "account_request_reauthentication_code" and not settings.MAIL_ENABLED
        is_personal = is_allauths or is_in_vain or name in _CLOSED_TO_CONFINED
        if is_personal and session_reach.confined_to(request) and request.user.is_authenticated:
            return send_to(request, reverse("sso_confirm"))
        return None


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
