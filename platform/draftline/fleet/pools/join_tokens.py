"""Join tokens, with which workers join a pool. Only their hashes are stored."""

import hashlib
import re
import secrets
import shlex
from urllib.parse import urlsplit

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.fleet.heartbeats import SECRET_PATTERN
from draftline.fleet.models import Pool
from draftline_billing.database import exclusive_transaction


def rotate(pool: Pool, actor: Actor, token: str | None = None) -> str:
    """Give the pool this token, or a new one, and return it. Workers that have joined stay."""
    token = f"dlj_{secrets.token_urlsafe(32)}" if token is None else token.strip()
    if not re.match(SECRET_PATTERN, token):
        raise DraftlineError(
            "A join token has 32 to 256 ASCII characters and no spaces. `openssl rand -hex 32` makes one.",
            param="token",
        )
    token_hash = hash_of(token)
    with exclusive_transaction("join tokens"):
        holder = Pool.objects.filter(join_token_hash=token_hash).first()
        if holder is None:
            Pool.objects.filter(pk=pool.pk).update(join_token_hash=token_hash)
            audit_log.record(actor, "pool.token_rotated", None, name=pool.name)
        elif holder.pk != pool.pk:
            raise DraftlineError(f"The pool {holder} has that token. Give each pool its own.", param="token")
    pool.join_token_hash = token_hash
    return token


def pool_of(token: str) -> Pool:
    if pool := Pool.objects.filter(join_token_hash=hash_of(token)).first():
        return pool
    raise DraftlineError(
        "No pool has this join token; it may have been rotated. Set DRAFTLINE_JOIN_TOKEN to the pool's current one.",
        status=401,
        code="invalid_join_token",
    )


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def join_command(site: str, token: str) -> str:
    """The command by which a worker joins, with placeholders in capitals.

    A TLS or loopback address becomes a placeholder too: a proxy may block joining, and other hosts cannot reach
    loopback.
    """
    parts = urlsplit(site)
    is_direct = parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1")
    address = site if is_direct else f"http://PRIVATE_ADDRESS:{(parts.scheme == 'http' and parts.port) or 8000}"
    return (
        f"DRAFTLINE_JOIN_TOKEN={shlex.quote(token)} DRAFTLINE_WORKER_API_KEY=WORKER_KEY "
        f"draftline worker --preset PRESET --host 0.0.0.0 --join {shlex.quote(address)}"
    )
