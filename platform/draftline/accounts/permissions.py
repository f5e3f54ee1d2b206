"""Who may use an organisation's management routes."""

from collections.abc import Sequence
from typing import Any

from django.core.signals import request_finished
from django.dispatch import receiver
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from draftline.accounts import audit_log, credentials, current_organisation, roles, suspension, tokens
from draftline.accounts.models import ApiKey, ManagementToken, Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.errors import DraftlineError
from draftline.core.rest.staff import method_of

FOR_USAGE = {"GET": (Scope.USAGE_READ, Scope.BILLING_READ)}
FOR_BILLING = {"GET": (Scope.BILLING_READ,)}


class ByRole(BasePermission):
    """Any member reads, and only an owner changes, unless a view says otherwise in `to_read` or `to_change`.

    A token is refused unless the view lists, in `scopes` and by method, one that it has.
    """

    def has_permission(self, request: Request, view: Any) -> bool:
        if not isinstance(request.user, User):
            return False
        if isinstance(request.auth, ManagementToken):
            _check_scope(request.auth, getattr(view, "scopes", {}).get(method_of(request), ()))
        is_reading = request.method in SAFE_METHODS
        ability = getattr(view, "to_read", Ability.SEE) if is_reading else getattr(view, "to_change", Ability.OWN)
        roles.require(member_of(request), ability)
        return True


def member_of(request: Request) -> Membership:
    assert isinstance(request.user, User)
    if "member" not in vars(request):
        vars(request)["member"] = current_organisation.current(
            request._request, current_organisation.memberships_of(request.user)
        )
    member: Membership = vars(request)["member"]
    return member


def _check_scope(token: ManagementToken, any_of: Sequence[Scope]) -> None:
    if not set(any_of) & set(token.scopes):
        needs = f"a token with the scope {' or '.join(any_of)}" if any_of else "a signed-in person, and takes no token"
        raise DraftlineError(f"This needs {needs}.", status=403, code="permission_denied")


class WithToken(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ManagementToken] | None:
        scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not secret.strip().startswith(credentials.TOKEN_PREFIX):
            return None
        token, member = tokens.opened_by(secret.strip())
        if request.headers.get(current_organisation.HEADER, member.organisation.slug) != member.organisation.slug:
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


def user_of(request: Request) -> User:
    assert isinstance(request.user, User)
    return request.user


def organisation_of(request: Request) -> Organisation:
    return member_of(request).organisation


class WithApiKey(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, ApiKey]:
        secret_hash = credentials.hash_from_headers(request.headers)
        key = credentials.opened_by(secret_hash, "organisation")
        if isinstance(key, str):
            raise credentials.invalid_key(key)
        suspension.check(key.organisation.suspended_for)
        return None, key


class _ApiKeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = WithApiKey
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
