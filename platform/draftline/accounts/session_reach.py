"""Which of a person's organisations a browser's session may reach, given how it was opened.

An organisation's owners control its sign-in provider, and so can pose as anyone in its domain. A session that such a
provider opened is therefore *confined* to that organisation. One that requires single sign-on is *locked* for every
session that has no recent *proof* from its provider.
"""

import time
from datetime import timedelta

from django.http import HttpRequest

from draftline.accounts.models import Membership, Organisation
from draftline.core.errors import DraftlineError, forbidden

PROOF_LIFETIME = timedelta(hours=24)  # so that someone whom the provider has dropped is soon out
_PROOFS, _CONFINED_TO = "sso_proofs", "sso_confined_to"


class Locked(DraftlineError):
    def __init__(self, organisation: Organisation) -> None:
        message = f"{organisation.name} requires single sign-on. Sign in through its provider, at /sso/."
        super().__init__(message, status=403, code="sso_required")
        self.organisation = organisation


def add_proof(request: HttpRequest, stamp: str) -> None:
    """Note that a provider has just vouched for this session. Its stamp changes when its proofs must end."""
    live = {each: until for each, until in request.session.get(_PROOFS, {}).items() if until > time.time()}
    request.session[_PROOFS] = live | {stamp: time.time() + PROOF_LIFETIME.total_seconds()}


def has_proof(request: HttpRequest, stamp: str) -> bool:
    return bool(request.session.get(_PROOFS, {}).get(stamp, 0) > time.time())


def confine(request: HttpRequest, organisation_id: int) -> None:
    request.session[_CONFINED_TO] = organisation_id


def release(request: HttpRequest) -> None:
    request.session.pop(_CONFINED_TO, None)


def confined_to(request: HttpRequest) -> int | None:
    organisation_id: int | None = request.session.get(_CONFINED_TO)
    return organisation_id


def refuse_if_confined(request: HttpRequest) -> None:
    if confined_to(request):
        raise forbidden("Single sign-on opens only its own organisation. For this, sign in with your password.")


def visible(request: HttpRequest, memberships: list[Membership]) -> list[Membership]:
    """The memberships of which this session may know. Some of them may be locked."""
    return [each for each in memberships if confined_to(request) in (None, each.organisation_id)]


def is_required_by(organisation: Organisation) -> bool:
    return hasattr(organisation, "sso") and organisation.sso.is_required


def is_locked(request: HttpRequest, member: Membership) -> bool:
    return is_required_by(member.organisation) and not has_proof(request, member.organisation.sso.stamp)
