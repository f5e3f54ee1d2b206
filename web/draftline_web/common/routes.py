"""The decorators that declare a page's path, name, access and methods in one place, above its view."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.urls import URLPattern, path, reverse
from django.utils.cache import add_never_cache_headers
from django.views.decorators.http import require_http_methods

from draftline.accounts import roles
from draftline.accounts.roles import Ability
from draftline.core import request_ids
from draftline.core.errors import DraftlineError, forbidden
from draftline.outbox import notices
from draftline_web.common.viewer import Viewer, locked_out_of, viewer_of

READ, DOWNLOAD, FORM, ACT = ["GET", "HEAD"], ["GET"], ["GET", "HEAD", "POST"], ["POST"]
View = TypeVar("View", bound=Callable[..., HttpResponseBase])

PAGES: list[URLPattern] = []
CONSOLE: list[URLPattern] = []  # under /console/


def public_page(route: str, name: str, methods: list[str]) -> Callable[[View], View]:
    def add(view: View) -> View:
        PAGES.append(path(route, require_http_methods(methods)(view), name=name))
        return view

    return add


def member_page(
    route: str,
    name: str,
    ability: Ability,
    methods: list[str],
    *,
    to_send: Ability | None = None,
    is_personal: bool = False,
    **fixed: Any,
) -> Callable[[View], View]:
    """Declare a page for members. The view gets the request, the viewer, the path's arguments and `fixed`.

    `to_send` is the ability that sending its form takes, where that is more than opening it does. A page that
    `is_personal` is about no organisation, and so opens while the chosen one is locked.
    """

    def add(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            needed = to_send if to_send and request.method == "POST" else ability
            return as_member(request, needed, lambda viewer: view(request, viewer, **arguments), is_personal)

        PAGES.append(path(route, require_http_methods(methods)(guarded), fixed, name=name))
        return view

    return add


def staff_page(
    route: str, name: str, permission: str | None, methods: list[str], **fixed: Any
) -> Callable[[View], View]:
    """Declare a page of the console, whose view gets the staff member. With no `permission`, any staff may open it."""

    def add(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            def show(viewer: Viewer) -> HttpResponseBase:
                if not viewer.user.is_staff or (permission and not viewer.user.has_perm(permission)):
                    raise staff_only()
                return view(request, viewer.user, **arguments)

            return as_member(request, Ability.SEE, show, is_personal=True)

        CONSOLE.append(path(route, require_http_methods(methods)(guarded), fixed, name=name))
        return view

    return add


def staff_only() -> DraftlineError:
    return forbidden("This page is for staff who have its permission. An admin of this site can give it.")


def as_member(
    request: HttpRequest, ability: Ability, show: Callable[[Viewer], HttpResponseBase], is_personal: bool = False
) -> HttpResponseBase:
    """Show a page to a member who has the ability, and keep it out of every cache. A visitor is sent to sign in."""
    address = request.get_full_path()
    if request.method == "GET" and (without_secrets := request_ids.without_secrets(address)) != address:
        # A stored response's id is the key to it, and must get into no link, not even the one to the sign-in page.
        response: HttpResponseBase = HttpResponseRedirect(without_secrets)
    elif (locked := locked_out_of(request)) and not (is_personal and viewer_of(request)):
        response = send_to(request, reverse("sso_start", args=[locked.slug]))
    elif (viewer := viewer_of(request)) is None:
        response = send_to(request, settings.LOGIN_URL)
    elif viewer.refusal and not locked and "hx-request" in request.headers:
        response = HttpResponse(headers={"hx-redirect": "/"})
    elif viewer.refusal and not locked:
        raise viewer.refusal
    else:
        roles.require(viewer.member, ability)
        if request.method == "GET" and "hx-request" not in request.headers and not viewer.is_confined:
            for news in notices.take_unshown(viewer.user):
                messages.warning(request, news)
        response = show(viewer)
    add_never_cache_headers(response)
    return response


def send_to(request: HttpRequest, sign_in_page: str) -> HttpResponse:
    """Send someone to a page at which they sign in, and from which they come back."""
    if "hx-request" not in request.headers:
        return redirect_to_login(request.get_full_path(), sign_in_page)
    # htmx would follow a redirect unseen, and paste the sign-in page into the open one.
    try:
        open_page = urlsplit(request.headers.get("hx-current-url", "/")).path
    except ValueError:
        open_page = "/"
    return HttpResponse(headers={"hx-redirect": redirect_to_login(open_page, sign_in_page).url})
