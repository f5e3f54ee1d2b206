"""The signed-in person's organisation and wallet, read once for each request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.views import redirect_to_login
from django.db.models import Subquery
from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers

from draftline.accounts import organisations
from draftline.accounts.models import Organisation, User
from draftline_billing import wallets
from draftline_billing.models import Wallet


@dataclass
class Viewer:
    user: User
    organisation: Organisation
    # Taken before anything that a page shows is read, so that the next poll sees a charge made in between.
    version: str

    @cached_property
    def wallet(self) -> wallets.Balance:
        return wallets.read(self.organisation.wallet_id)


def viewer_of(request: HttpRequest) -> Viewer | None:
    user = getattr(request, "user", None)  # a request can be refused before its session is read
    if not isinstance(user, User):
        return None
    if "viewer" not in vars(request):
        organisation = organisations.of_user(user)
        vars(request)["viewer"] = Viewer(user, organisation, _version(organisation))
    viewer: Viewer = vars(request)["viewer"]
    return viewer


def signed_in(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Give a view its viewer, and keep its answer out of every cache. A visitor is sent to sign in."""

    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        viewer = viewer_of(request)
        response = view(request, viewer, **arguments) if viewer else _to_sign_in(request)
        add_never_cache_headers(response)
        return response

    return guarded


def _to_sign_in(request: HttpRequest) -> HttpResponse:
    if "hx-request" not in request.headers:
        return redirect_to_login(request.get_full_path())
    # htmx would follow a redirect unseen, and paste the sign-in page into the open one.
    try:
        open_page = urlsplit(request.headers.get("hx-current-url", "/")).path
    except ValueError:
        open_page = "/"
    return HttpResponse(headers={"hx-redirect": redirect_to_login(open_page).url})


def _version(organisation: Organisation) -> str:
    """Changes when the wallet does, and when a request ends, even a free one. It costs two index look-ups."""
    newest_receipt = Subquery(organisation.receipts.order_by("-pk").values("pk")[:1])
    wallet = Wallet.objects.filter(pk=organisation.wallet_id)
    return ".".join(map(str, wallet.values_list("balance_nanos", "reserved_nanos", "spent_nanos", newest_receipt)[0]))
