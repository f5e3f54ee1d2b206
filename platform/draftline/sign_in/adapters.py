"""The hooks through which allauth follows this site's rules: its name, paused sign-ups, promo codes and mail."""

import logging
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.models import EmailAddress
from allauth.core import context as allauth_context
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialApp, SocialLogin
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html

from draftline.accounts import organisations, session_reach
from draftline.accounts.models import User
from draftline.core.text import is_mailable
from draftline.keys import api_keys
from draftline.outbox import verifications
from draftline.outbox.notices import is_refused_address
from draftline.promos import sign_up_codes
from draftline.site import policies, profile
from draftline.sso import flow
from draftline.teams import invitations

# The last goes to an address that has an account, and its failure must not show that.
_SIGN_UP_MAILS = ("email_confirmation", "email_confirmation_signup", "account_already_exists")
_AWAITED_MAILS = (*_SIGN_UP_MAILS, "password_reset_key", "unknown_account", "login_code")

logger = logging.getLogger(__name__)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return not profile.read().sign_ups_paused

    def format_email_subject(self, subject: str) -> str:
        return profile.subject(subject)

    def send_mail(self, template_prefix: str, email: str, context: dict[str, Any]) -> None:
        """Send a mail, and show a page that explains a failure. allauth would answer one with a 500."""
        request = allauth_context.request
        site = {"name": profile.read().name, "domain": request.get_host()}
        try:
            super().send_mail(template_prefix, email, context | {"current_site": site})
        except (OSError, ValueError) as error:
            logger.error("A mail to a user could not be sent: %r", error)
            if not template_prefix.endswith(_AWAITED_MAILS):  # news of a change, which stands whether or not they hear
                return
            unverified = EmailAddress.objects.filter(email__iexact=email, verified=False)
            is_refused, is_verification = is_refused_address(error), template_prefix.endswith(_SIGN_UP_MAILS)
            if is_verification and not is_refused and (address := unverified.last()):
                verifications.keep(address)
            facts = {"email": email, "is_refused": is_refused, "is_verification": is_verification}
            page = render(request, "draftline/mail_failed.html", facts, status=400 if is_refused else 503)
            raise ImmediateHttpResponse(page) from None

    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        super().save_user(request, user, form, commit=False)  # hashes the password, which is too slow for a lock
        try:
            with transaction.atomic():
                user.save()
                sign_up_codes.keep(sign_up_codes.carried_by(request), organisations.of_user(user))
                sign_up_codes.forget(request)
        except IntegrityError:  # the same form, sent twice at once
            messages.info(request, "That address has just been signed up. Sign in with it.")
            raise ImmediateHttpResponse(redirect("account_login")) from None
        return user

    def confirm_email(self, request: HttpRequest, email_address: EmailAddress) -> bool:
        confirmed: bool = super().confirm_email(request, email_address)
        sign_up_codes.redeem_waiting(request, email_address.user)
        return confirmed

    def post_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse:
        flow.mark_session(request, options["signal_kwargs"])
        response: HttpResponse = super().post_login(request, user, **options)
        if session_reach.confined_to(request):  # what follows is about their other organisations
            return response
        sign_up_codes.redeem_waiting(request, user)  # where mail is off, there is no confirming
        # They may have come by a link, and since wandered off or moved to another browser.
        next_page = response.get("location", "")
        if (code := sign_up_codes.forget(request)) and not sign_up_codes.carried_in(next_page):
            _offer(
                request, f"You came with the promo code {code}.", reverse("credits", query={"promo": code}), "Use it"
            )
        if not next_page.startswith(reverse("invitation", args=["-"]).removesuffix("-/")):
            for invited in invitations.waiting_for(user):
                news = (
                    f"{invited.invitation.invited_by.email} has invited you to {invited.invitation.organisation.name}."
                )
                _offer(request, news, invited.link, "Open the invitation")
        return response

    def logout(self, request: HttpRequest) -> None:
        if isinstance(request.user, User):
            api_keys.end_playground_tokens(request.user)
        super().logout(request)

    def set_password(self, user: User, password: str) -> None:
        api_keys.end_playground_tokens(user)
        user.set_password(password)
        user.save(update_fields=["password"])  # hashing is slow, and a superuser may have changed the rest meanwhile

    def clean_email(self, email: str) -> str:
        if not is_mailable(email):
            raise ValidationError("Enter a valid email address.")
        return email

    def get_client_ip(self, request: HttpRequest) -> str:
        # The server has already applied X-Forwarded-For, and only from a trusted proxy.
        return str(request.META["REMOTE_ADDR"])


class SecondFactorAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    def get_totp_issuer(self) -> str:
        return profile.read().name


class SocialAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def get_app(self, request: HttpRequest, provider: str, client_id: str | None = None) -> Any:
        try:
            return super().get_app(request, provider, client_id)
        except SocialApp.DoesNotExist:
            raise Http404 from None

    def is_auto_signup_allowed(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return not policies.in_force().exists()  # which are accepted on a form

    @transaction.atomic
    def save_user(self, request: HttpRequest, sociallogin: SocialLogin, form: Any = None) -> User:
        user: User = super().save_user(request, sociallogin, form)
        in_next_page = sign_up_codes.carried_in(sociallogin.state.get("next", ""))
        remembered = sign_up_codes.forget(request)
        if code := in_next_page or remembered:
            sign_up_codes.keep(code, organisations.of_user(user))
        if in_next_page:
            del sociallogin.state["next"]  # that page would offer the code again
        return user


def _offer(request: HttpRequest, news: str, link: str, label: str) -> None:
    messages.info(request, format_html('{} <a href="{}">{}</a>', news, link, label))
