"""The playground calls the gateway as any program does, with a short-lived secret of a key that is the member's own."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from draftline.accounts import credentials, roles
from draftline.accounts.models import ApiKey, Membership, TemporarySecret, User

TOKEN_LIFETIME = timedelta(minutes=5)
_MOST_TOKENS = 10  # a member's open tabs


@transaction.atomic
def new_token(member: Membership) -> str:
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
            "secret_hash": credentials.hash_secret(credentials.new_secret()),  # which nobody is told
        },
    )
    older = key.temporary_secrets.order_by("-pk").values_list("pk", flat=True)[_MOST_TOKENS - 1 :]
    key.temporary_secrets.filter(pk__in=list(older)).delete()
    token, expires_at = credentials.new_secret(), timezone.now() + TOKEN_LIFETIME
    key.temporary_secrets.create(secret_hash=credentials.hash_secret(token), holder=member.user, expires_at=expires_at)
    return token


def end_tokens_of(user: User) -> None:
    TemporarySecret.objects.filter(holder=user, key__is_playground=True).delete()
