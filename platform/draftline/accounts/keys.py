"""API keys. Only a hash is stored, so a key is shown once, when it is made."""

import hashlib
import secrets
from collections.abc import Collection, Mapping

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.models import ApiKey, Organisation, User
from draftline.errors import DraftlineError
from draftline.text import one_line

PREFIX = "dl-"


@transaction.atomic
def create(organisation: Organisation, name: str, user: User | None) -> tuple[ApiKey, str]:
    """Returns the key's record and its secret."""
    secret = PREFIX + secrets.token_hex(24)
    key = ApiKey.objects.create(
        organisation=organisation,
        name=one_line(name, what="key's name", max_length=100),
        secret_hash=hash_secret(secret),
        hint=f"{secret[:7]}…{secret[-4:]}",
        created_by=user,
    )
    audit_log.record(user, "key.created", organisation, key=key.pk, name=key.name)
    return key, secret


@transaction.atomic
def revoke(key: ApiKey, user: User | None) -> None:
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit_log.record(user, "key.revoked", key.organisation, key=key.pk, name=key.name)
    key.refresh_from_db(fields=["revoked_at"])


def usable() -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)


def allows(allowed_models: Collection[str], model: str) -> bool:
    return not allowed_models or model.lower() in map(str.lower, allowed_models)


def spender(key_id: int) -> str:
    """The name under which billing knows a key's spending and its budget."""
    return f"key:{key_id}"


def id_of_spender(name: str) -> int:
    return int(name.removeprefix("key:"))


def hash_secret(secret: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing but delay.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def hash_from_headers(headers: Mapping[str, str]) -> str:
    """The hash of the key that a request presents."""
    scheme, _, bearer = headers.get("authorization", "").strip().partition(" ")
    secret = (bearer.strip() if scheme.lower() == "bearer" else "") or headers.get("x-api-key", "").strip()
    if not secret:
        raise invalid_key("No API key was sent. Send one in the header `Authorization: Bearer KEY`.")
    return hash_secret(secret)


def invalid_key(
    message: str = "This API key is wrong, has expired or has been revoked. Make a new one on the Keys page.",
) -> DraftlineError:
    return DraftlineError(message, status=401, code="invalid_api_key", headers={"www-authenticate": "Bearer"})
