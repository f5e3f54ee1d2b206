"""Invitations: links that work once, for the holder of one address. Only their hashes are stored."""

import logging
import secrets
from dataclasses import dataclass
from datetime import timedelta

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core import mail, signing
from django.core.cache import cache
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from draftline.accounts import audit_log, credentials, roles, session_reach, suspension
from draftline.accounts.models import AuditEvent, Invitation, Membership, User
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError, conflict, forbidden, not_found
from draftline.core.text import mail_address
from draftline.site import profile

LIFETIME = timedelta(days=7)
MOST_A_DAY = 50  # as each sends mail to an address of the inviter's choice

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class InvitationLink:
    invitation: Invitation
    link: str  # shown once


@transaction.atomic
def create(by: Membership, email: str, role: str, site: str) -> InvitationLink:
    """Invite an address, replacing any earlier invitation to it."""
    organisation = roles.locked(by, Ability.OWN).organisation
    email, now = mail_address(email, param="email"), timezone.now()
    suspension.check(organisation.suspended_for)
    if organisation.memberships.filter(user__email__iexact=email).exists():
        raise conflict(f"{email} is already a member.", param="email", code="already_exists")
    proved = organisation.sso_domains.filter(name=email.rpartition("@")[2], proved_at__isnull=False)
    if session_reach.is_required_by(organisation) and not proved.exists():
        message = f"{organisation.name} requires single sign-on, and {email} is not at one of its proved domains."
        raise conflict(message, param="email")
    today = AuditEvent.objects.filter(
        organisation=organisation, action="member.invited", created_at__gt=now - timedelta(days=1)
    )
    counter = f"invitations:{by.user_id}:{now:%Y%m%d}"  # as a person can make and close organisations at will
    if max(today.count(), sent := cache.get(counter, 0)) >= MOST_A_DAY:
        message = f"An organisation, and a person, can send {MOST_A_DAY} invitations a day. Try again tomorrow."
        raise DraftlineError(message, status=429, code="rate_limit_exceeded")
    cache.set(counter, sent + 1, timedelta(days=1).total_seconds())
    token = secrets.token_urlsafe(32)
    fields = {
        "role": role,
        "token_hash": credentials.hash_secret(token),
        "invited_by": by.user,
        "expires_at": now + LIFETIME,
    }
    invitation, _ = organisation.invitations.update_or_create(email=email, defaults=fields)
    audit_log.record(by.user, "member.invited", organisation, email=email, role=role)
    return InvitationLink(invitation, site + reverse("invitation", args=[token]))


def send(invited: InvitationLink) -> bool:
    """Mail an invitation, and return whether that worked. Call it outside a transaction."""
    if not settings.MAIL_ENABLED:
        return False
    invitation = invited.invitation
    name = " ".join(invitation.organisation.name.split())
    body = (
        f"{invitation.invited_by.email} invites you to the organisation “{name}”, with the role {invitation.role}.\n\n"
        f"{invited.link}\n\nThe link works for {LIFETIME.days} days. If you did not expect it, ignore this mail.\n"
    )
    try:
        mail.send_mail(profile.subject(f"Join “{name}”"), body, None, [invitation.email])
    except (OSError, ValueError) as error:
        logger.warning("Invitation %s could not be mailed: %r", invitation.pk, error)
        return False
    return True


@transaction.atomic
def cancel(by: Membership, invitation: Invitation) -> None:
    roles.locked(by, Ability.OWN)
    if Invitation.objects.filter(pk=invitation.pk).delete()[0]:
        audit_log.record(by.user, "member.invitation_cancelled", by.organisation, email=invitation.email)


def find(token: str) -> Invitation | None:
    try:
        token_hash = _signer().unsign(token)
    except signing.BadSignature:
        token_hash = credentials.hash_secret(token)
    return _open().filter(token_hash=token_hash).first()


def waiting_for(user: User) -> list[InvitationLink]:
    """The open invitations to a person's verified addresses. The mailed link is not stored, so each is signed anew."""
    addresses = EmailAddress.objects.filter(user=user, verified=True).values("email")
    theirs = _open().filter(email__in=addresses).exclude(organisation__memberships__user=user).order_by("pk")
    return [InvitationLink(each, reverse("invitation", args=[_signer().sign(each.token_hash)])) for each in theirs]


def addresses_of(user: User) -> set[str]:
    """The address that a person signs in with, and the others that they have verified."""
    verified = EmailAddress.objects.filter(user=user, verified=True).values_list("email", flat=True)
    return {address.lower() for address in (user.email, *verified)}


def is_for(invitation: Invitation, user: User) -> bool:
    return invitation.email in addresses_of(user)


@transaction.atomic
def accept(invitation: Invitation, user: User) -> Membership:
    if not is_for(invitation, user):
        raise forbidden(f"This invitation is for {invitation.email}. Sign in with that address.")
    organisation = invitation.organisation
    roles.lock_team(organisation)
    if Invitation.objects.filter(pk=invitation.pk, token_hash=invitation.token_hash).delete()[0]:
        member, is_new = organisation.memberships.get_or_create(user=user, defaults={"role": invitation.role})
        if is_new:
            audit_log.record(user, "member.joined", organisation, email=user.email, role=member.role)
    if joined := organisation.memberships.filter(user=user).first():  # by this click, or the first of a double one
        return joined
    raise not_found("This invitation has been cancelled. Ask for a new one.")


def _open() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires_at__gt=timezone.now()).select_related("organisation", "invited_by")


def _signer() -> signing.Signer:
    return signing.Signer(salt="invitation")
