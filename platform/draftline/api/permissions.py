"""Who may use an organisation's management routes."""

from collections.abc import Sequence
from typing import Any

from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from draftline.accounts import roles, workplace
from draftline.accounts.models import ManagementToken, Membership, User
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.errors import DraftlineError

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
        vars(request)["member"] = workplace.current(request._request, workplace.memberships_of(request.user))
    member: Membership = vars(request)["member"]
    return member


def method_of(request: Request) -> str:
    return "GET" if request.method == "HEAD" else str(request.method)


def _check_scope(token: ManagementToken, any_of: Sequence[Scope]) -> None:
    if not set(any_of) & set(token.scopes):
        needs = f"a token with the scope {' or '.join(any_of)}" if any_of else "a signed-in person, and takes no token"
        raise DraftlineError(f"This needs {needs}.", status=403, code="permission_denied")
