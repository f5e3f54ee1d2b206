"""The signed-in person, their organisation and its wallet, read once for each request."""

from dataclasses import dataclass
from functools import cached_property

from django.http import HttpRequest

from draftline.accounts import current_organisation, roles
from draftline.accounts.models import Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.usage import live_updates
from draftline_billing.ledger import wallets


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
        """Whether the viewer has each ability, for templates: `viewer.may.pay`."""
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
        [version] = live_updates.fingerprints([member.organisation_id]).values()
        vars(request)["viewer"] = Viewer(user, member, memberships, version, refusal)
    viewer: Viewer = vars(request)["viewer"]
    return viewer
