"""Adding a worker by its address."""

from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.fleet import fit, inspection, offers, worker_keys
from draftline.fleet.models import Pool, Worker


def add_worker(address: str, pool_name: str, actor: Actor, max_concurrency: int = 0) -> tuple[Worker, list[str]]:
    """Inspects the server with its pool's key, and adds it. Returns it, and the models that it serves."""
    url = offers.clean_address(address)
    offers.check_fields(Pool(name=pool_name))
    offers.check_address_is_free(url)  # first, or another pool's worker would be sent this pool's key
    key, model, context_length = worker_keys.opened(""), "", None
    if pool := Pool.objects.filter(name=pool_name).first():
        key, (model, context_length) = worker_keys.opened(pool.sealed_key), fit.asked_for(pool)
    elif Pool.objects.exclude(sealed_key="").exists():  # a misspelt name would send the fleet's key to a stranger
        message = f"There is no pool {pool_name}. Check its name, or make it first with add-pool."
        raise DraftlineError(message, status=404, code="not_found", param="pool")
    seen = inspection.run(url, key, model, context_length)
    return offers.add_worker(url, pool_name, actor, max_concurrency=max_concurrency, seen=seen), list(seen.listing)


def add_to_pool(url: str, pool: Pool, actor: Actor, max_concurrency: int = 0) -> Worker:
    return add_worker(url, pool.name, actor, max_concurrency)[0]
