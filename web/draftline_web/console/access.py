from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.views.decorators.http import require_http_methods

from draftline.core.errors import DraftlineError, forbidden
from draftline_web.viewer import View, Viewer, signed_in

READ, FORM, ACT = ["GET", "HEAD"], ["GET", "HEAD", "POST"], ["POST"]


def staff_who(permission: str | None, methods: list[str]) -> Callable[[View], View]:
    """Give a view its staff member. With no permission named, any will do."""

    def guard(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, viewer: Viewer, **arguments: Any) -> HttpResponseBase:
            if not viewer.user.is_staff or (permission and not viewer.user.has_perm(permission)):
                raise refusal()
            return view(request, viewer.user, **arguments)

        return require_http_methods(methods)(signed_in(guarded))

    return guard


def refusal() -> DraftlineError:
    return forbidden("This page is for staff who have its permission. An admin of this site can give it.")
