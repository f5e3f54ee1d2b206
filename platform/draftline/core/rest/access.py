"""Who may call a route. `accounts/permissions.py` adds members, management tokens and API keys."""

from dataclasses import dataclass

from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import NotAuthenticated, PermissionDenied
from rest_framework.request import Request


class Access:
    """Who may call a route. This base class allows anyone, for routes that check a signature or a secret themselves."""

    authentication: tuple[type[BaseAuthentication], ...] | None = ()  # None: a session or a management token

    def check(self, request: Request) -> None:
        """Raise if the caller may not."""


@dataclass(frozen=True)
class Staff(Access):
    """Signed-in staff who have a permission."""

    permission: str
    authentication = None

    def check(self, request: Request) -> None:
        if not request.user.is_authenticated:
            raise NotAuthenticated
        # A staff member's token is their organisation's, and has none of their permissions.
        if not (request.user.is_staff and request.auth is None and request.user.has_perm(self.permission)):
            raise PermissionDenied("This route is for staff who have its permission.")
