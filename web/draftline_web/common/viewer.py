"""The signed-in person, their organisation and its wallet, read once for each request."""

from dataclasses import dataclass
from functools import cached_property

from django.http import HttpRequest

from draftline.accounts import current_organisation, organisations, roles, session_reach
from draftline.accounts.models import Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.usage import live_updates
from draftline_billing.ledger import wallets


@dataclass
class Viewer:
    user: User
    member: Membership
    memberships: list[Membership]  # those that this session reaches
    locked: list[Membership]  # those that it would reach after a single sign-on
    # Taken before anything that a page shows is read, so that the next poll sees a charge made in between.
    version: str
    # Set if the request was meant for an organisation that they are not in. The header then shows another.
    refusal: DraftlineError | None = None
    is_confined: bool = False

    @property
    def organisation(self) -> Organisation:
        return self.member.organisation

    @cached_property
    def wallet(self) -> wallets.Balance:
        return wallets.read(self.organisation.wallet_id)

    @property
    def may(self) -> dict[str, bool]:
        """Whether the viewer has each ability, for templates: `viewer.may.pay`."""
        return {ability.name.lower(): roles.may(self.member, ability) for ability in Ability}

    @property
    def ticket(self) -> str:
        return live_updates.ticket(self.organisation.pk)


def viewer_of(request: HttpRequest) -> Viewer | None:
    """None for a visitor, and for someone all of whose organisations are locked."""
    user = getattr(request, "user", None)  # a request can be refused before its session is read
    if not isinstance(user, User):
        return None
    if "viewer" not in vars(request):
        vars(request)["viewer"] = _read(request, user)
    viewer: Viewer | None = vars(request)["viewer"]
    return viewer


def locked_out_of(request: HttpRequest) -> Organisation | None:
    """The organisation that a request is about, if it must first go through that one's provider."""
    if (viewer := viewer_of(request)) and not viewer.refusal:
        return None
    try:
        if isinstance(request.user, User):
            current_organisation.current(request, current_organisation.memberships_of(request.user))
    except session_reach.Locked as refusal:
        return refusal.organisation
    except DraftlineError:
        if viewer is None:
            raise
    return None


def _read(request: HttpRequest, user: User) -> Viewer | None:
    memberships, refusal = session_reach.visible(request, current_organisation.memberships_of(user)), None
    locked = [each for each in memberships if session_reach.is_locked(request, each)]
    if locked == memberships and user.is_staff:  # a customer's provider must not stand between staff and the console
        memberships.append(organisations.create_own(user).memberships.get())
    if not (reached := [each for each in memberships if each not in locked]):
        return None
    try:
        member = current_organisation.current(request, memberships)
    except DraftlineError as error:
        member, refusal = reached[0], error
    [version] = live_updates.fingerprints([member.organisation_id]).values()
    return Viewer(user, member, reached, locked, version, refusal, bool(session_reach.confined_to(request)))
