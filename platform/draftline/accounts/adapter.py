from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.db import transaction
from django.http import HttpRequest

from draftline.accounts import organisations
from draftline.accounts.models import User


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def save_user(self, request: HttpRequest, user: User, form: Any, commit: bool = True) -> User:
        super().save_user(request, user, form, commit=False)  # hashes the password, which is too slow for a lock
        with transaction.atomic():
            user.save()
            organisations.of_user(user)
        return user

    def get_client_ip(self, request: HttpRequest) -> str:
        # The server has already applied X-Forwarded-For, and only from a trusted proxy.
        return str(request.META["REMOTE_ADDR"])
