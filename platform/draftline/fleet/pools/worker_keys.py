"""The key that a pool's workers are called with, and its rotation.

A pool has one key. When it changes, each worker stays on the key that it had until it is seen to take the new one.
Stored keys are sealed, and an empty one stands for DRAFTLINE_WORKER_API_KEY.
"""

import re
import secrets

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import encryption, rows
from draftline.core.errors import DraftlineError, conflict
from draftline.fleet.models import Pool, Worker


def generate(pool: Pool, actor: Actor) -> str:
    """Give a pool a new random key, and return it to be shown once."""
    give(pool, actor, key := f"dlw_{secrets.token_urlsafe(32)}")
    return key


@transaction.atomic
def give(pool: Pool, actor: Actor, key: str) -> None:
    """Set a pool's key. Safe to repeat."""
    if not re.fullmatch(r"[!-~]{16,1024}", key := key.strip()):
        raise DraftlineError("A worker key has 16 to 1,024 ASCII characters and no spaces.", param="key")
    if key == settings.WORKER_API_KEY:
        raise DraftlineError("That is DRAFTLINE_WORKER_API_KEY. Give the pool another, or the default.", param="key")
    rows.lock(pool, no_key=False)
    if unsealed(pool.sealed_key) != key:
        _replace(pool, actor, encryption.seal(key))


@transaction.atomic
def use_default(pool: Pool, actor: Actor, *, trust_workers: bool = False) -> None:
    """Go back to DRAFTLINE_WORKER_API_KEY."""
    rows.lock(pool, no_key=False)
    if not pool.sealed_key:
        return
    if not trust_workers and (added := pool.workers.filter(secret_hash=None, embedded=False).first()):
        raise conflict(
            f"{added} was added by address, and would be sent the fleet's key. Remove it first, or if it is your own, "
            "say that you trust the pool's workers (--trust-workers).",
            param="trust_workers",
        )
    _replace(pool, actor, "")


def _replace(pool: Pool, actor: Actor, sealed: str) -> None:
    # A server that is not serving with the former key is not sent it again: it may be another company's.
    has_key = Q(secret_hash__isnull=False) | (Q(state=Worker.State.READY) & (Q(problem="") | ~Q(last_seen_at=None)))
    pool.workers.filter(has_key, embedded=False, sealed_former_key=None).update(sealed_former_key=pool.sealed_key)
    pool.sealed_key = sealed
    pool.save(update_fields=["sealed_key"])
    audit_log.record(actor, "pool.worker_key_changed", None, name=pool.name, is_default=not sealed)


def unsealed(sealed: str) -> str:
    """A stored key in the clear. One that cannot be unsealed is empty: the default never stands in for it."""
    return (encryption.unseal(sealed) or "") if sealed else str(settings.WORKER_API_KEY)


def sealed_for(pool: Pool, former: str | None, *, is_embedded: bool) -> str:
    return "" if is_embedded else pool.sealed_key if former is None else former


def of(worker: Worker) -> str:
    """The key to call a worker with."""
    return unsealed(sealed_for(worker.pool, worker.sealed_former_key, is_embedded=worker.embedded))


def pending_for(worker: Worker) -> str | None:
    """The pool's new key, if the worker is still on a former one."""
    return unsealed(worker.pool.sealed_key) if worker.is_on_former_key else None


def at(url: str, pool_name: str) -> list[str]:
    """Each key that the worker may take now, the newest first."""
    worker = Worker.objects.select_related("pool").filter(url=url, pool__name=pool_name).first()
    return [key for key in (pending_for(worker), of(worker)) if key is not None] if worker else []


def to_accept(worker: Worker) -> list[str] | None:
    """The keys that a joined worker should accept, where an empty one is its own. None if the pool's is unreadable."""
    sealed = [each for each in (worker.pool.sealed_key, worker.sealed_former_key) if each is not None]
    keys = [each and encryption.unseal(each) for each in sealed]
    if keys[0] is None:
        return None
    return [key for key in dict.fromkeys(keys) if key is not None] if any(keys) else []


@transaction.atomic
def finish_rotation(worker: Worker) -> None:
    """Record that a worker has taken its pool's key, unless another rotation has begun since `worker` was read."""
    if Pool.objects.select_for_update(no_key=True).filter(pk=worker.pool_id, sealed_key=worker.pool.sealed_key):
        Worker.objects.filter(pk=worker.pk).update(sealed_former_key=None)
