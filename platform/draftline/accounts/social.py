"""Signing in through GitHub or Google, where the operator has set them up."""

from typing import Any

from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialApp, SocialLogin
from django.db import transaction
from django.http import Http404, HttpRequest

from draftline.accounts import organisations, sign_up_codes
from draftline.accounts.models import User
from draftline.site import policies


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
