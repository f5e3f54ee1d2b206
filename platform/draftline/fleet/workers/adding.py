"""Adding a worker by its address."""

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import rows
from draftline.core.errors import DraftlineError, not_found
from draftline.core.rows import check_fields
from draftline.core.staff_actions import Action, Field, Kind
from draftline.fleet import lookups, probe
from draftline.fleet.lookups import clean_address
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility, worker_keys
from draftline.fleet.pools.learning import drafter_in, traits_in
from draftline.fleet.pools.pools import POOL_BY_NAME, learn, named
from draftline.fleet.workers import inspection
from draftline.fleet.workers.inspection import Inspection


def add_worker(address: str, pool_name: str, actor: Actor, max_concurrency: int = 0) -> tuple[Worker, list[str]]:
    """Inspects the server with its pool's key, and adds it. Returns it, and the models that it serves."""
    url = lookups.clean_address(address)
    rows.check_fields(Pool(name=pool_name))
    _check_address_is_free(url)  # first, or another pool's worker would be sent this pool's key
    key, model, context_length = worker_keys.opened(""), "", None
    if pool := Pool.objects.filter(name=pool_name).first():
        key, (model, context_length) = worker_keys.opened(pool.sealed_key), compatibility.asked_for(pool)
    elif Pool.objects.exclude(sealed_key="").exists():  # a misspelt name would send the fleet's key to a stranger
        raise not_found(f"There is no pool {pool_name}. Check its name, or make it first with add-pool.", param="pool")
    seen = inspection.run(url, key, model, context_length)
    return register(url, pool_name, actor, max_concurrency=max_concurrency, seen=seen), list(seen.listing)


def add_to_pool(url: str, pool: Pool, actor: Actor, max_concurrency: int = 0) -> Worker:
    return add_worker(url, pool.name, actor, max_concurrency)[0]


@transaction.atomic
def register(
    address: str,
    pool_name: str,
    actor: Actor,
    *,
    max_concurrency: int = 0,
    seen: Inspection | None = None,
) -> Worker:
    """`seen` is what was found on asking it, as `adding.add_worker` does. A pool learns from its only worker."""
    pool = named(pool_name, actor)
    worker = Worker(pool=pool, url=clean_address(address), max_concurrency=max_concurrency)
    check_fields(worker)
    _check_address_is_free(worker.url)
    if seen and (serves := seen.listing):
        name = pool.served_model or (next(iter(serves)) if len(serves) == 1 else "")
        described = serves.get(name, {})
        if cause := compatibility.wrong_model(pool, serves) or compatibility.short_context(
            pool, described.get("max_model_len")
        ):
            raise DraftlineError(cause)
        if not pool.served_model or not pool.workers.exists():
            learn(pool, actor, traits_in(described), served_model=name)
        if cause := compatibility.broken_promise(pool, described):
            raise DraftlineError(cause)
        worker.problem, worker.drafter = (
            probe.as_problem(compatibility.unnamed_model(pool, serves)),
            drafter_in(described),
        )
    if seen:
        if cause := compatibility.shared_cache(pool, seen.leaks_prompts):
            raise DraftlineError(cause)
        vars(worker).update(seen.worker_fields(pool.served_model))
        worker.problem = str(seen.failure or worker.problem)
        if not seen.suffices_for(pool):  # a probe lets it in, once its key and its cache have been tested
            worker.state = Worker.State.LOADING
    worker.save()
    audit_log.record(actor, "worker.added", None, url=worker.url, pool=pool.name)
    return worker


def _check_address_is_free(url: str) -> None:
    if known := Worker.objects.filter(url=url).first():
        raise DraftlineError(f"The worker {url} is already in the pool {known.pool}.", param="url")


CONCURRENCY = Field("max_concurrency", Kind.WHOLE, "Requests at once", "0 means no limit.", suggested=0)


ADD_WORKER = Action(
    "NewWorker",
    "fleet.add_worker",
    add_to_pool,
    (
        Field("url", Kind.TEXT, "Address", "As in http://host:8001.", required=True, most=200),
        POOL_BY_NAME,
        CONCURRENCY,
    ),
)
