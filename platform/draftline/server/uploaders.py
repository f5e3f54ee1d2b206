"""Who is sending a file. It is known before the body is read, so a stranger can put nothing on the disk."""

from functools import partial
from importlib import import_module

from django.conf import settings
from django.contrib.auth import get_user
from django.http import HttpRequest, parse_cookie
from starlette.types import Scope

from draftline.accounts import credentials, current_organisation, suspension
from draftline.accounts.models import User
from draftline.core.errors import DraftlineError
from draftline.files import storing
from draftline.gateway.http_sink import HttpSink

API_PATH, PAGE_PATH = "/v1/files", "/batches/"


def is_upload(method: str, path: str) -> bool:
    return method == "POST" and path in (API_PATH, PAGE_PATH)


async def organisation_of(scope: Scope, client: HttpSink) -> int:
    """The organisation whose turn an upload takes. Django checks the caller again, with their role."""
    services = scope["state"]["services"]
    if scope["path"] == API_PATH:
        caller = await services.lookups.caller(credentials.hash_from_headers(client.headers))
        organisation_id = scope["owner"] = caller.organisation_id
        suspension.check(caller.suspended_for)
    else:
        key = parse_cookie(client.headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
        if not (organisation_id := key and await services.queries.run(partial(_of_session, key), writes=True)):
            raise DraftlineError("Sign in, and send the file again.", status=303, headers={"location": PAGE_PATH})
    storing.require_on()
    return int(organisation_id)


def _of_session(key: str) -> int | None:
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    user = get_user(request)
    return current_organisation.memberships_of(user)[0].organisation_id if isinstance(user, User) else None
