from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.http import HttpRequest
from django.shortcuts import redirect

from draftline.accounts import organisations
from draftline.accounts.models import User

MAX_ADDRESS_LENGTH = 254


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        super().save_user(request, user, form, commit=False)  # hashes the password, which is too slow for a lock
        try:
            with transaction.atomic():
                user.save()
                organisations.of_user(user)
        except IntegrityError:  # the same form, sent twice at once
            messages.info(request, "That address has just been signed up. Sign in with it.")
            raise ImmediateHttpResponse(redirect("account_login")) from None
        return user

    def clean_email(self, email: str) -> str:
        # Django's own check lets through quoted control characters, and more than mail can carry.
        if len(email) > MAX_ADDRESS_LENGTH or not email.isprintable():
            raise ValidationError("Enter a valid email address.")
        return email

    def get_client_ip(self, request: HttpRequest) -> str:
        # The server has already applied X-Forwarded-For, and only from a trusted proxy.
        return str(request.META["REMOTE_ADDR"])
