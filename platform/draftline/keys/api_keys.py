"""Making, rotating and revoking API keys. Only a hash is stored, so a secret is shown once."""

from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from draftline.accounts import audit_log, roles
from draftline.accounts.credentials import hash_secret, hint_of, new_secret
from draftline.accounts.models import ApiKey, Membership, Organisation, TemporarySecret, User
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.core.text import one_line

MAX_OVERLAP = timedelta(days=7)
PLAYGROUND_TOKEN_LIFETIME = timedelta(minutes=5)
_MOST_TOKENS = 10  # a member's open tabs


@transaction.atomic
def create(organisation: Organisation, name: str, user: User | None) -> tuple[ApiKey, str]:
    """Create a key, and return its record and its secret."""
    secret = new_secret()
    key = ApiKey.objects.create(
        organisation=organisation,
        name=one_line(name, what="key's name", max_length=100),
        secret_hash=hash_secret(secret),
        hint=hint_of(secret),
        created_by=user,
    )
    audit_log.record(user, "key.created", organisation, key=key.pk, name=key.name)
    return key, secret


@transaction.atomic
def rotate(key: ApiKey, user: User, overlap: timedelta = timedelta()) -> str:
    """Give a key a new secret, and return it. Its limits and its spend stay. The old one works for `overlap`."""
    rows.lock(key)
    if key.revoked_at:
        raise DraftlineError("This key is revoked, so it cannot be rotated. Make a new one.")
    now = timezone.now()
    key.temporary_secrets.filter(expires_at__gt=now).update(expires_at=now)
    key.temporary_secrets.create(secret_hash=key.secret_hash, holder=key.created_by, expires_at=now + overlap)
    secret = new_secret()
    key.secret_hash, key.hint, key.created_by = hash_secret(secret), hint_of(secret), user
    key.save(update_fields=["secret_hash", "hint", "created_by"])
    hours = overlap // timedelta(hours=1)
    audit_log.record(user, "key.rotated", key.organisation, key=key.pk, name=key.name, overlap_hours=hours)
    return secret


@transaction.atomic
def revoke(key: ApiKey, user: User | None) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit_log.record(user, "key.revoked", key.organisation, key=key.pk, name=key.name)
    key.refresh_from_db(fields=["revoked_at"])


@transaction.atomic
def revoke_those_of(holder: User, organisation: Organisation, actor: User | None) -> None:
    """Revoke every key and temporary secret that a person was shown."""
    TemporarySecret.objects.filter(key__organisation=organisation, holder=holder).delete()
    for key in organisation.keys.filter(created_by=holder, revoked_at=None):
        revoke(key, actor)


def listed(organisation: Organisation) -> QuerySet[ApiKey]:
    return organisation.keys.filter(is_playground=False)


@transaction.atomic
def new_playground_token(member: Membership) -> str:
    """A short-lived secret of the member's playground key. The page calls the gateway with it, like any program."""
    # Under this lock two tabs make one key, and a removal either comes first or finds the token.
    member = roles.locked(member, roles.Ability.USE)
    key, _ = ApiKey.objects.get_or_create(
        organisation=member.organisation,
        created_by=member.user,
        is_playground=True,
        revoked_at=None,
        defaults={
            "name": f"Playground ({member.user.email})"[:100],
            "hint": "playground",
            "secret_hash": hash_secret(new_secret()),  # which nobody is told
        },
    )
    older = key.temporary_secrets.order_by("-pk").values_list("pk", flat=True)[_MOST_TOKENS - 1 :]
    key.temporary_secrets.filter(pk__in=list(older)).delete()
    token, expires_at = new_secret(), timezone.now() + PLAYGROUND_TOKEN_LIFETIME
    key.temporary_secrets.create(secret_hash=hash_secret(token), holder=member.user, expires_at=expires_at)
    return token


def end_playground_tokens(user: User) -> None:
    TemporarySecret.objects.filter(holder=user, key__is_playground=True).delete()
