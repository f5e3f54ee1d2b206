"""The signed-in person, their organisation and its wallet, read once for each request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.cache import add_never_cache_headers

from draftline.accounts import current_organisation, roles
from draftline.accounts.models import Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.outbox import notices
from draftline.usage import live_updates
from draftline_billing import wallets

View = Callable[..., HttpResponseBase]


@dataclass
class Viewer:
    user: User
    member: Membership
    memberships: list[Membership]
    # Taken before anything that a page shows is read, so that the next poll sees a charge made in between.
    version: str
    # Set if the request was meant for an organisation that they are not in. The header then shows another.
    refusal: DraftlineError | None = None

    @property
    def organisation(self) -> Organisation:
        return self.member.organisation

    @cached_property
    def wallet(self) -> wallets.Balance:
        return wallets.read(self.organisation.wallet_id)

    @property
    def may(self) -> dict[str, bool]:
        """For templates: `viewer.may.pay`."""
        return {ability.name.lower(): roles.may(self.member, ability) for ability in Ability}

    @property
    def ticket(self) -> str:
        return live_updates.ticket(self.organisation.pk)


def viewer_of(request: HttpRequest) -> Viewer | None:
    user = getattr(request, "user", None)  # a request can be refused before its session is read
    if not isinstance(user, User):
        return None
    if "viewer" not in vars(request):
        memberships, refusal = current_organisation.memberships_of(user), None
        try:
            member = current_organisation.current(request, memberships)
        except DraftlineError as error:
            member, refusal = memberships[0], error
        [version] = live_updates.of([member.organisation_id]).values()
        vars(request)["viewer"] = Viewer(user, member, memberships, version, refusal)
    viewer: Viewer = vars(request)["viewer"]
    return viewer


def members_who(ability: Ability) -> Callable[[View], View]:
    """Give a view its viewer, and keep its answer out of every cache. A visitor is sent to sign in."""

    def guard(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if (viewer := viewer_of(request)) is None:
                response: HttpResponseBase = _to_sign_in(request)
            elif viewer.refusal and "hx-request" in request.headers:
                response = HttpResponse(headers={"hx-redirect": "/"})
            elif viewer.refusal:
                raise viewer.refusal
            else:
                roles.require(viewer.member, ability)
                if request.method == "GET" and "hx-request" not in request.headers:
                    for news in notices.take_unshown(viewer.user):
                        messages.warning(request, news)
                response = view(request, viewer, **arguments)
            add_never_cache_headers(response)
            return response

        return guarded

    return guard


signed_in = members_who(Ability.SEE)


def _to_sign_in(request: HttpRequest) -> HttpResponse:
    if "hx-request" not in request.headers:
        return redirect_to_login(request.get_full_path())
    # htmx would follow a redirect unseen, and paste the sign-in page into the open one.
    try:
        open_page = urlsplit(request.headers.get("hx-current-url", "/")).path
    except ValueError:
        open_page = "/"
    return HttpResponse(headers={"hx-redirect": redirect_to_login(open_page).url})
