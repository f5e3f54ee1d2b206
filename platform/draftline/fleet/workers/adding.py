"""Adding a worker by its address."""

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core import rows
from draftline.core.errors import DraftlineError, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.fleet import lookups, probe
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility, worker_keys
from draftline.fleet.pools.pools import (
    POOL_BY_NAME,
    learn_traits,
    learns_from,
    named,
    reported_drafter,
    reported_traits,
)
from draftline.fleet.workers import inspection
from draftline.fleet.workers.inspection import Inspection
from draftline.protocol.types import GENERATION


def add_worker(address: str, pool_name: str, actor: Actor, max_concurrency: int = 0) -> tuple[Worker, list[str]]:
    """Inspects the server with its pool's key, and adds it. Returns it, and the models that it serves."""
    url = lookups.clean_address(address)
    rows.check_fields(Pool(name=pool_name))
    _check_address_is_free(url)  # first, or another pool's worker would be sent this pool's key
    key, model, context_length = worker_keys.unsealed(""), "", None
    if pool := Pool.objects.filter(name=pool_name).first():
        key, (model, context_length) = worker_keys.unsealed(pool.sealed_key), compatibility.asked_for(pool)
    elif Pool.objects.exclude(sealed_key="").exists():  # a misspelt name would send the fleet's key to a stranger
        raise not_found(f"There is no pool {pool_name}. Check its name, or make it first with add-pool.", param="pool")
    kind, sees = (pool.kind, bool(pool.image_tokens)) if pool else (GENERATION, False)
    inspected = probe.call(key, inspection.inspect, url, model, context_length, kind=kind, sees=sees)
    # A new pool takes the kind of a server's only model, whose cache is yet to be tested.
    if inspected.other_kind not in ("", GENERATION) and len(inspected.listing) == 1:
        inspected = probe.call(key, inspection.inspect, url, model, context_length, kind=inspected.other_kind)
    worker = register(url, pool_name, actor, max_concurrency=max_concurrency, inspected=inspected)
    return worker, list(inspected.listing)


def add_to_pool(url: str, pool: Pool, actor: Actor, max_concurrency: int = 0) -> Worker:
    return add_worker(url, pool.name, actor, max_concurrency)[0]


@transaction.atomic
def register(
    address: str, pool_name: str, actor: Actor, *, max_concurrency: int = 0, inspected: Inspection | None = None
) -> Worker:
    """Record a worker in a pool, after checking it against what its inspection found, if it had one."""
    pool = named(pool_name, actor)
    worker = Worker(pool=pool, url=lookups.clean_address(address), max_concurrency=max_concurrency)
    rows.check_fields(worker)
    _check_address_is_free(worker.url)
    if inspected and (serves := inspected.listing):
        name = pool.served_model or (next(iter(serves)) if len(serves) == 1 else "")
        model_entry = serves.get(name, {})
        length = model_entry.get("max_model_len")
        if cause := compatibility.wrong_model(pool, serves) or compatibility.short_context(pool, length):
            raise DraftlineError(cause)
        if learns_from(pool, is_only_worker=not pool.workers.exists()):
            learn_traits(pool, actor, reported_traits(model_entry), served_model=name)
        if cause := compatibility.wrong_traits(pool, model_entry) or compatibility.broken_promise(pool, model_entry):
            raise DraftlineError(cause)
        worker.problem = probe.as_problem(compatibility.unnamed_model(pool, serves))
        worker.drafter = reported_drafter(model_entry)
    if inspected:
        if cause := compatibility.shared_cache(pool, inspected.leaks_prompts):
            raise DraftlineError(cause)
        vars(worker).update(inspected.worker_fields(pool.served_model))
        worker.problem = str(inspected.failure or worker.problem)
        if not inspected.suffices_for(pool):  # a probe lets it in, once its key and its cache have been tested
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
