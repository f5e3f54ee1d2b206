"""Checking the API key that a request presents, and the form of keys' secrets. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Collection, Mapping
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils import timezone

from draftline.accounts.models import ApiKey, TemporarySecret
from draftline.core.errors import DraftlineError
from draftline.core.text import utc_time
from draftline_billing.sql import Statement

PREFIX = "dl-"
TOKEN_PREFIX = "dlm-"  # of management tokens
LAST_EXPIRY_YEAR = 2200
NO_SUCH_KEY = "There is no such API key. Check that you copied all of it, or make a new one on the Keys page."
WAS_EXPIRED = "This API key had expired. Try again."  # its expiry was put off between two reads of it


def authenticate(secret_hash: str) -> ApiKey | str:
    """The usable key that has this secret, or else a message that says why there is none."""
    return authenticate_all([secret_hash])[secret_hash]


def authenticate_all(secret_hashes: Collection[str]) -> dict[str, ApiKey | str]:
    found: dict[str, ApiKey | str] = {}
    if secret_hashes:
        for key in ApiKey.objects.select_related("organisation").filter(secret_hash__in=secret_hashes):
            found[key.secret_hash] = why_unusable(key) or key
    if rest := set(secret_hashes) - found.keys():
        for other in TemporarySecret.objects.select_related("key__organisation").filter(secret_hash__in=rest):
            found[other.secret_hash] = _why_ended(other) or why_unusable(other.key) or other.key
    return {secret_hash: found.get(secret_hash, NO_SUCH_KEY) for secret_hash in secret_hashes}


def _why_ended(secret: TemporarySecret) -> str:
    if secret.expires_at > timezone.now() or secret.key.revoked_at:
        return ""
    if secret.key.is_playground:
        return "The playground's token has expired. Reload the page."
    return (
        f"This key was rotated, and this secret stopped working on {utc_time(secret.expires_at)}. Use its new secret."
    )


def why_unusable(key: ApiKey) -> str:
    if key.revoked_at:
        return f"This API key was revoked on {utc_time(key.revoked_at)}. Make a new one on the Keys page."
    if key.expires_at and key.has_expired:
        return f"This API key expired on {utc_time(key.expires_at)}. Give it a later expiry on the Keys page."
    return ""


def usable() -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)


def usable_sql(key: str) -> str:
    """The condition of `usable` in SQL, for the keys' table under this alias. Its one parameter is the time."""
    return f"{key}.revoked_at IS NULL AND ({key}.expires_at > %s) IS NOT FALSE"


def usable_among(key_ids: Collection[int]) -> Statement:
    """A statement for the set of usable keys' ids, among these. Every admission asks, so it avoids the ORM."""
    text = f"SELECT id FROM accounts_apikey k WHERE id IN %s AND {usable_sql('k')}"
    return Statement(text, [key_ids, timezone.now()], lambda rows: {pk for (pk,) in rows})


def check_expiry(expires_at: datetime) -> None:
    if expires_at.year > LAST_EXPIRY_YEAR:
        message = f"That expiry is after the year {LAST_EXPIRY_YEAR}. Choose an earlier one, or none."
        raise DraftlineError(message, code="invalid_expiry", param="expires_at")
    if expires_at <= timezone.now():
        message = "That expiry has already passed. Choose a later one, or none."
        raise DraftlineError(message, code="invalid_expiry", param="expires_at")


def spender(key_id: int) -> str:
    """The name under which billing knows a key's spending and its budget."""
    return f"key:{key_id}"


def id_of_spender(name: str) -> int:
    return int(name.removeprefix("key:"))


def new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def hint_of(secret: str) -> str:
    return f"{secret[:7]}…{secret[-4:]}"


def hash_secret(secret: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing but delay.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def hash_from_headers(headers: Mapping[str, str]) -> str:
    """The hash of the key that a request presents."""
    secret = bearer(headers) or headers.get("x-api-key") or headers.get("api-key", "")
    if not (secret := secret.strip()):
        has_header = headers.get("authorization", "").strip()
        problem = "The Authorization header does not hold `Bearer` and a key." if has_header else "No API key was sent."
        raise invalid_key(f"{problem} Send one in the header `Authorization: Bearer KEY`.")
    if secret.startswith(TOKEN_PREFIX):
        raise invalid_key("That is a management token, which cannot call models. Make an API key on the Keys page.")
    if not secret.startswith(PREFIX):
        raise invalid_key(f"That is not one of this service's API keys, which begin with `{PREFIX}`.")
    return hash_secret(secret)


def invalid_key(message: str) -> DraftlineError:
    return DraftlineError(message, status=401, code="invalid_api_key", headers={"www-authenticate": "Bearer"})
