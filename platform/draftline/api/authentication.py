"""`/v1` takes an API key, and `/api/v1` a signed-in person or a management token. Neither takes the other."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.views import APIView

from draftline.accounts import keys, suspension
from draftline.accounts.models import ApiKey, Organisation, User
from draftline.api.permissions import member_of


class WithApiKey(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, ApiKey]:
        secret_hash = keys.hash_from_headers(request.headers)
        key = keys.opened_by(secret_hash, "organisation")
        if isinstance(key, str):
            raise keys.invalid_key(key)
        suspension.check(key.organisation.suspended_for)
        return None, key


class KeyView(APIView):
    authentication_classes = [WithApiKey]
    permission_classes = []  # WithApiKey has already refused a request without a key

    @property
    def key(self) -> ApiKey:
        assert isinstance(self.request.auth, ApiKey)
        return self.request.auth


def user_of(request: Request) -> User:
    assert isinstance(request.user, User)
    return request.user


def organisation_of(request: Request) -> Organisation:
    return member_of(request).organisation


class _ApiKeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = WithApiKey
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
