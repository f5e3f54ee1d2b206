"""A management token in place of a session. DRF's settings name this, so it cannot import a view."""

from typing import Any

from django.core.signals import request_finished
from django.dispatch import receiver
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from draftline.accounts import audit_log, keys, roles, tokens, workplace
from draftline.accounts.models import ManagementToken, User


class WithToken(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ManagementToken] | None:
        scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not secret.strip().startswith(keys.TOKEN_PREFIX):
            return None
        token, member = tokens.opened_by(secret.strip())
        if request.headers.get(workplace.HEADER, member.organisation.slug) != member.organisation.slug:
            raise roles.not_a_member()
        vars(request)["member"] = member
        audit_log.acting_token.set(str(token))
        return member.user, token


@receiver(request_finished)
def _forget_token(**_: Any) -> None:
    audit_log.acting_token.set("")


class _TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = WithToken
    name = "managementToken"

    def get_security_requirement(self, auto_schema: Any) -> Any:
        return {self.name: []} if auto_schema.method in getattr(auto_schema.view, "scopes", {}) else []

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
