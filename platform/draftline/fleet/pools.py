"""Adding and removing pools."""

import shlex
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.fleet import join_tokens, offers, pins
from draftline.fleet.models import Pool


@dataclass(frozen=True, slots=True)
class SetUp:
    pool: Pool
    is_new: bool
    made_token: str | None  # to be shown once


@transaction.atomic
def set_up(name: str, actor: Actor, *, token: str | None = None, **settings: Any) -> SetUp:
    """Add a pool or update it, so that a deployment can ask every time. It ends with a token: `token`, if given."""
    pool, is_new = offers.get_or_add_pool(name, actor)
    offers.describe_pool(pool, actor, **settings)
    if token is not None:
        join_tokens.rotate(pool, actor, token)
    return SetUp(pool, is_new, None if pool.join_token_hash else join_tokens.rotate(pool, actor))


@transaction.atomic
def add(name: str, actor: Actor, **settings: Any) -> Pool:
    pool, is_new = offers.get_or_add_pool(name, actor)
    if not is_new:
        raise DraftlineError(f"The pool {pool} already exists.", status=409, code="already_exists", param="name")
    offers.describe_pool(pool, actor, **settings)
    return pool


@transaction.atomic
def remove(pool: Pool, actor: Actor) -> None:
    """Its pins go with it, and its models lose it. Its receipts and its costs stay."""
    offers.lock(pool)
    if count := pool.workers.count():
        raise DraftlineError(
            f"The pool {pool} still has {count} worker{'' if count == 1 else 's'}. Drain and remove them first.",
            status=409,
            code="pool_in_use",
        )
    for pin in pool.pins.select_related("organisation"):
        pins.remove(pin, actor)
    for model in pool.offered_models.order_by("pk"):
        offers.take_pool_off(model, pool, actor)
    # The status page reads this, to go on leaving its traffic out.
    owner = {"dedicated_to": str(pool.dedicated_to)} if pool.dedicated_to else {}
    audit_log.record(actor, "pool.removed", None, name=pool.name, **owner)
    pool.delete()


def join_command(site: str, token: str) -> str:
    """With placeholders in capitals. A site's TLS proxy may not pass on joining, and loopback is no other host's."""
    parts = urlsplit(site)
    is_direct = parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1")
    address = site if is_direct else f"http://PRIVATE_ADDRESS:{(parts.scheme == 'http' and parts.port) or 8000}"
    return (
        f"DRAFTLINE_JOIN_TOKEN={shlex.quote(token)} DRAFTLINE_WORKER_API_KEY=WORKER_KEY "
        f"draftline worker --preset PRESET --host 0.0.0.0 --join {shlex.quote(address)}"
    )
