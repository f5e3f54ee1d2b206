"""Management tokens. One acts on `/api/v1` as the member who made it, within its scopes and within their role."""

import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from enum import StrEnum

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from draftline.accounts import audit_log, credentials, roles
from draftline.accounts.models import ManagementToken, Membership
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.core.text import one_line

_USE_NOTED_EVERY = timedelta(minutes=1)


class Scope(StrEnum):
    USAGE_READ = "usage:read"
    BILLING_READ = "billing:read"
    KEYS_READ = "keys:read"
    KEYS_WRITE = "keys:write"
    LIMITS_WRITE = "limits:write"
    WEBHOOKS_READ = "webhooks:read"
    WEBHOOKS_WRITE = "webhooks:write"


# What each allows, and what its maker must be able to do.
SCOPES = {
    Scope.USAGE_READ: ("Read usage and receipts", Ability.SEE),
    Scope.BILLING_READ: ("Read the balance, usage, the ledger, payments and statements", Ability.PAY),
    Scope.KEYS_READ: ("List keys and what they have spent", Ability.SEE),
    Scope.KEYS_WRITE: ("Make, limit, rotate and revoke keys", Ability.USE),
    Scope.LIMITS_WRITE: ("Set the monthly cap and the low-balance alert", Ability.PAY),
    Scope.WEBHOOKS_READ: ("List webhook endpoints and their events", Ability.USE),
    Scope.WEBHOOKS_WRITE: ("Add, change, test and delete webhook endpoints", Ability.USE),
}


def scopes_for(member: Membership) -> list[Scope]:
    return [scope for scope, (_, ability) in SCOPES.items() if roles.may(member, ability)]


@transaction.atomic
def create(
    by: Membership, name: str, scopes: Collection[str], expires_at: datetime | None = None
) -> tuple[ManagementToken, str]:
    """Create a token, and return its record and its secret."""
    by = roles.locked(by, Ability.SEE)  # a removal either comes first or revokes it
    if not scopes or not set(scopes) <= set(Scope):
        raise DraftlineError(f"Give one or more of the scopes {', '.join(Scope)}.", param="scopes")
    for scope in scopes:
        roles.require(by, SCOPES[Scope(scope)][1])
    if expires_at:
        credentials.check_expiry(expires_at)
    secret = credentials.TOKEN_PREFIX + secrets.token_hex(24)
    token = by.organisation.tokens.create(
        name=one_line(name, what="token's name", max_length=100),
        secret_hash=credentials.hash_secret(secret),
        hint=credentials.hint_of(secret),
        scopes=[scope for scope in Scope if scope in scopes],
        created_by=by.user,
        expires_at=expires_at,
    )
    audit_log.record(by.user, "token.created", by.organisation, name=token.name, scopes=token.scopes)
    return token, secret


def listed_for(member: Membership) -> QuerySet[ManagementToken]:
    """The tokens that a member may see: their own, or for an owner everyone's."""
    live = member.organisation.tokens.select_related("created_by")
    return live if roles.may(member, Ability.OWN) else live.filter(created_by=member.user)


@transaction.atomic
def revoke(token: ManagementToken, by: Membership) -> None:
    if ManagementToken.objects.filter(pk=token.pk).delete()[0]:
        audit_log.record(by.user, "token.revoked", by.organisation, name=token.name)


def revoke_those_of(member: Membership, by: Membership, lost: Collection[Ability]) -> None:
    for token in member.organisation.tokens.filter(created_by=member.user):
        if any(SCOPES[Scope(scope)][1] in lost for scope in token.scopes):
            revoke(token, by)


def authenticate(secret: str) -> tuple[ManagementToken, Membership]:
    """The token that has this secret, and the member as whom it acts."""
    now = timezone.now()
    token = ManagementToken.objects.filter(
        secret_hash=credentials.hash_secret(secret), created_by__is_active=True
    ).first()
    members = Membership.objects.select_related("organisation", "user")
    member = token and members.filter(organisation=token.organisation_id, user=token.created_by_id).first()
    if not (token and member):
        raise credentials.invalid_key(
            "There is no such token. A revoked one is deleted: make a new one on the Keys page."
        )
    if token.expires_at and token.expires_at <= now:
        raise credentials.invalid_key(
            f"This token expired on {token.expires_at:%Y-%m-%d}. Make a new one on the Keys page."
        )
    if token.last_used_at is None or token.last_used_at < now - _USE_NOTED_EVERY:
        ManagementToken.objects.filter(pk=token.pk).update(last_used_at=now)
    return token, member
