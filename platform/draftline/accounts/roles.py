"""What each role may do in its organisation."""

from enum import StrEnum

from draftline.accounts.models import Membership, Organisation
from draftline.core.errors import DraftlineError, forbidden

Role = Membership.Role


class Ability(StrEnum):
    SEE = "see usage and credit"
    USE = "manage keys or use the playground"
    PAY = "manage payments, statements or spending limits"
    OWN = "manage the team or its data"


ROLES_WITH = {
    Ability.SEE: (Role.OWNER, Role.DEVELOPER, Role.BILLING),
    Ability.USE: (Role.OWNER, Role.DEVELOPER),
    Ability.PAY: (Role.OWNER, Role.BILLING),
    Ability.OWN: (Role.OWNER,),
}


def may(member: Membership, ability: Ability) -> bool:
    return member.role in ROLES_WITH[ability]


def require(member: Membership, ability: Ability) -> None:
    if not may(member, ability):
        raise forbidden(f"With the role {member.role} you cannot {ability}. Ask an owner of the organisation.")


def lock_team(organisation: Organisation) -> None:
    """Lock an organisation for a change to its team, so that two owners cannot remove each other at once."""
    Organisation.objects.select_for_update(no_key=True).get(pk=organisation.pk)


def locked(member: Membership, ability: Ability) -> Membership:
    """Lock the team, read the member afresh, and require an ability of them."""
    lock_team(member.organisation)
    now = Membership.objects.select_related("organisation", "user").filter(pk=member.pk).first()
    if now is None:
        raise not_a_member()
    require(now, ability)
    return now


def not_a_member() -> DraftlineError:
    message = "You are not a member of that organisation, so nothing was changed. Ask one of its owners to invite you."
    return forbidden(message)
