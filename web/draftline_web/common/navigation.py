"""The row of tabs under the header."""

from typing import NamedTuple

from django.http import HttpRequest
from django.urls import reverse

from draftline.accounts import roles
from draftline.accounts.roles import Ability
from draftline.core.staff_actions import SUPERUSER
from draftline_web.common.viewer import Viewer

_FOR_MEMBERS = (
    ("Overview", "home", Ability.SEE),
    ("Playground", "playground", Ability.USE),
    ("Requests", "requests", Ability.SEE),
    ("Batches", "batches", Ability.USE),
    ("Spend", "spend", Ability.SEE),
    ("Keys", "keys", Ability.SEE),
    ("Credits", "credits", Ability.SEE),
    ("Statements", "statements", Ability.PAY),
    ("Limits", "limits", Ability.SEE),
    ("Webhooks", "webhooks", Ability.USE),
    ("Team", "team", Ability.SEE),
    ("Privacy", "privacy", Ability.SEE),
)
FOR_STAFF = (
    ("Fleet", "console:fleet", "fleet.view_pool"),
    ("Models", "console:models", "fleet.view_model"),
    ("Organisations", "console:organisations", "accounts.view_organisation"),
    ("Tiers", "console:tiers", "accounts.view_tier"),
    ("Campaigns", "console:campaigns", "billing.view_campaign"),
    ("Money", "console:money", "billing.view_ledgerentry"),
    ("Users", "console:users", SUPERUSER),
    ("Groups", "console:groups", "auth.view_group"),
    ("Site", "console:site", "site.view_profile"),
    ("Health", "console:health", "site.view_profile"),
)
_FOR_VISITORS = (
    ("Models", "models"),
    ("Quickstart", "quickstart"),
    ("API reference", "reference"),
    ("Status", "status"),
)


class Tab(NamedTuple):
    label: str
    address: str
    is_current: bool


def tabs(request: HttpRequest, viewer: Viewer | None) -> list[Tab]:
    if viewer is None:
        pages = list(_FOR_VISITORS)
    elif viewer.user.is_staff and request.path.startswith("/console/"):
        pages = [(label, name) for label, name, permission in FOR_STAFF if viewer.user.has_perm(permission)]
        pages.append(("Records", "admin:index"))
    else:
        pages = [(label, name) for label, name, ability in _FOR_MEMBERS if roles.may(viewer.member, ability)]
    linked = [(label, reverse(name)) for label, name in pages]
    return [Tab(label, at, request.path.startswith(at) if at != "/" else request.path == at) for label, at in linked]
