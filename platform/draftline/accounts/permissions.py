"""Who is calling a route. `/v1` takes an API key, and `/api/v1` a signed-in person or a management token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.core.signals import request_finished
from django.dispatch import receiver
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request

from draftline.accounts import audit_log, credentials, current_organisation, roles, suspension, tokens
from draftline.accounts.models import ApiKey, ManagementToken, Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.errors import forbidden
from draftline.core.rest.access import Access


@dataclass(frozen=True)
class MemberAccess(Access):
    """A member whose role has an ability. A management token must also have one of `scopes`."""

    ability: Ability
    scopes: tuple[Scope, ...] = ()
    authentication = None

    def check(self, request: Request) -> None:
        if not isinstance(request.user, User):
            raise NotAuthenticated
        if isinstance(request.auth, ManagementToken):
            _check_scope(request.auth, self.scopes)
        roles.require(member_of(request), self.ability)


class WithToken(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ManagementToken] | None:
        if not (secret := credentials.bearer(request.headers)).startswith(credentials.TOKEN_PREFIX):
            return None
        token, member = tokens.authenticate(secret)
        if request.headers.get(current_organisation.HEADER, member.organisation.slug) != member.organisation.slug:
            raise roles.not_a_member()
        vars(request)["member"] = member
        audit_log.acting_token.set(str(token))
        return member.user, token


class WithApiKey(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, ApiKey]:
        secret_hash = credentials.hash_from_headers(request.headers)
        key = credentials.authenticate(secret_hash)
        if isinstance(key, str):
            raise credentials.invalid_key(key)
        suspension.check(key.organisation.suspended_for)
        return None, key


class _WithKey(Access):
    authentication = (WithApiKey,)  # which refuses a request that has no key


MEMBER, PAYER, OWNER = MemberAccess(Ability.SEE), MemberAccess(Ability.PAY), MemberAccess(Ability.OWN)
READS_USAGE = MemberAccess(Ability.SEE, (Scope.USAGE_READ, Scope.BILLING_READ))
READS_BILLING = MemberAccess(Ability.SEE, (Scope.BILLING_READ,))


WITH_KEY = _WithKey()


def member_of(request: Request) -> Membership:
    assert isinstance(request.user, User)
    if "member" not in vars(request):
        vars(request)["member"] = current_organisation.current(
            request._request, current_organisation.memberships_of(request.user)
        )
    member: Membership = vars(request)["member"]
    return member


def user_of(request: Request) -> User:
    assert isinstance(request.user, User)
    return request.user


def organisation_of(request: Request) -> Organisation:
    return member_of(request).organisation


def key_of(request: Request) -> ApiKey:
    assert isinstance(request.auth, ApiKey)
    return request.auth


def _check_scope(token: ManagementToken, any_of: Sequence[Scope]) -> None:
    if not set(any_of) & set(token.scopes):
        needs = f"a token with the scope {' or '.join(any_of)}" if any_of else "a signed-in person, and takes no token"
        raise forbidden(f"This needs {needs}.")


@receiver(request_finished)
def _forget_token(**_: Any) -> None:
    audit_log.acting_token.set("")
