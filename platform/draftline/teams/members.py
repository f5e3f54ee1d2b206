"""An organisation's members. It always keeps an owner."""

from django.db import transaction

from draftline.accounts import audit_log, roles, suspension, tokens
from draftline.accounts.models import Membership
from draftline.accounts.roles import Ability, Role
from draftline.core.errors import conflict, not_found
from draftline.keys import api_keys
from draftline.outbox import notices
from draftline.payments import payers
from draftline.statements import details


@transaction.atomic
def set_role(by: Membership, member: Membership, role: str) -> None:
    roles.locked(by, Ability.OWN)
    old = _role_now(member)
    member.role = role
    if role == old:
        return
    require_another_owner(member)
    member.save(update_fields=["role"])
    audit_log.record(by.user, "member.role_set", member.organisation, email=member.user.email, role=role)
    _withdraw_what_needs(member, by, *(each for each in Ability if not roles.may(member, each)))


@transaction.atomic
def remove(by: Membership, member: Membership) -> None:
    """Remove a member. Anyone may leave, and only an owner removes another."""
    is_leaving = by.pk == member.pk
    roles.locked(by, Ability.SEE if is_leaving else Ability.OWN)
    _role_now(member)
    require_another_owner(member)
    action = "member.left" if is_leaving else "member.removed"
    audit_log.record(by.user, action, member.organisation, email=member.user.email)
    _withdraw_what_needs(member, by, *Ability)
    Membership.objects.filter(pk=member.pk).delete()
    if not is_leaving:
        name = member.organisation.name
        body = f"{by.user.email} removed you from the organisation “{name}”. The keys that you made there are revoked."
        notices.tell(member.user, f"You were removed from “{name}”", body)


def require_another_owner(member: Membership) -> None:
    owners = member.organisation.memberships.filter(role=Role.OWNER, user__is_active=True)
    if owners.filter(pk=member.pk).exists():  # its owners cannot make new organisations, and must not shed that
        suspension.check(member.organisation.suspended_for)
    if list(owners.values_list("pk", flat=True)[:2]) == [member.pk]:
        message = f"{member.user.email} is the only owner of {member.organisation.name}. First make another an owner."
        raise conflict(message, code="last_owner")


def _role_now(member: Membership) -> str:
    role = Membership.objects.filter(pk=member.pk).values_list("role", flat=True).first()
    if role is None:
        raise not_found("That person is no longer a member.")
    return role


def _withdraw_what_needs(member: Membership, by: Membership, *lost: Ability) -> None:
    """Take away the secrets, cards and invitations that depend on the abilities that a member has lost."""
    tokens.revoke_those_of(member, by, lost)
    if Ability.USE in lost:
        api_keys.revoke_those_of(member.user, member.organisation, by.user)
    if Ability.PAY in lost:
        payers.forget(member)
        details.forget_contact(member)
    if Ability.OWN in lost:
        member.organisation.invitations.filter(invited_by=member.user).delete()
