from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.models import EmailAddress
from allauth.core.exceptions import ImmediateHttpResponse
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from draftline.accounts import organisations, sign_up_codes
from draftline.accounts.models import User

MAX_ADDRESS_LENGTH = 254


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        super().save_user(request, user, form, commit=False)  # hashes the password, which is too slow for a lock
        try:
            with transaction.atomic():
                user.save()
                sign_up_codes.keep(request, organisations.of_user(user))
        except IntegrityError:  # the same form, sent twice at once
            messages.info(request, "That address has just been signed up. Sign in with it.")
            raise ImmediateHttpResponse(redirect("account_login")) from None
        return user

    def confirm_email(self, request: HttpRequest, email_address: EmailAddress) -> bool:
        confirmed: bool = super().confirm_email(request, email_address)
        sign_up_codes.redeem_waiting(request, email_address.user)
        return confirmed

    def post_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse:
        sign_up_codes.redeem_waiting(request, user)  # where mail is off, there is no confirming
        response: HttpResponse = super().post_login(request, user, **options)
        return response

    def clean_email(self, email: str) -> str:
        # Django's own check lets through quoted control characters, and more than mail can carry.
        if len(email) > MAX_ADDRESS_LENGTH or not email.isprintable():
            raise ValidationError("Enter a valid email address.")
        return email

    def get_client_ip(self, request: HttpRequest) -> str:
        # The server has already applied X-Forwarded-For, and only from a trusted proxy.
        return str(request.META["REMOTE_ADDR"])
