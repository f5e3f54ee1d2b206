"""Adding and changing pools: the rules, the traits that a pool learns from its workers, and its settings' fields."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import transaction

from draftline.accounts import audit_log, organisations
from draftline.accounts.audit_log import Actor, NamedActor
from draftline.accounts.models import Organisation
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict
from draftline.core.rows import apply, check_fields
from draftline.core.staff_actions import Action, Field, Kind, requiring
from draftline.fleet import lookups, probe, traits
from draftline.fleet.drafters import privacy
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility, join_tokens
from draftline.protocol.types import GENERATION

# The fields of a pool that its workers can report, each with its empty value.
TRAITS: dict[str, Any] = {
    "kind": GENERATION,
    "dimensions": 0,
    "image_tokens": None,
    "quantization": "",
    "drafter": "",
    "thinking_switch": "",
    "default_parameters": {},
    "supported_parameters": [],
    "reasoning_efforts": [],
}


@transaction.atomic
def set_up(name: str, actor: Actor, *, token: str | None = None, **settings: Any) -> tuple[Pool, bool, str | None]:
    """Add a pool or update it, and see that it has a join token: `token`, if that is given. Safe to repeat.

    Returns the pool, whether it is new, and any token that was made for it, to be shown once.
    """
    pool, is_new = get_or_add(name, actor)
    change(pool, actor, **settings)
    if token is not None:
        join_tokens.rotate(pool, actor, token)
    return pool, is_new, None if pool.join_token_hash else join_tokens.rotate(pool, actor)


@transaction.atomic
def add(name: str, actor: Actor, **settings: Any) -> Pool:
    pool, is_new = get_or_add(name, actor)
    if not is_new:
        raise conflict(f"The pool {pool} already exists.", param="name", code="already_exists")
    change(pool, actor, **settings)
    return pool


@transaction.atomic
def get_or_add(name: str, actor: Actor) -> tuple[Pool, bool]:
    """The pool, and whether it is new."""
    check_fields(Pool(name=name))
    pool, is_new = Pool.objects.get_or_create(name=name)
    if is_new:
        audit_log.record(actor, "pool.added", None, name=name)
    return pool, is_new


def named(name: str, actor: Actor = None) -> Pool:
    """The pool of this name, which is added if it is new."""
    return get_or_add(name, actor)[0]


@transaction.atomic
def change(pool: Pool, actor: NamedActor, **fields: Any) -> None:
    """Change the settings that are given, and keep the others."""
    rows.lock(pool, no_key=False)
    if fields.get("name", pool.name) != pool.name:
        raise DraftlineError(
            "A pool cannot be renamed, as its receipts and costs know it by name. Add another pool.", param="name"
        )
    renter = pool.dedicated_to if pool.rent_nanos else None
    if "dedicated_to" in fields:
        _check_dedication(pool, fields["dedicated_to"])
        if renter and fields["dedicated_to"] != renter and fields.get("rent_nanos", 1):
            message = f"{renter} rents {pool}. End the rent before the pool goes to anyone else."
            raise conflict(message, param="dedicated_to", code="pool_in_use")
    if pool.served_model and fields.get("served_model", pool.served_model) != pool.served_model:
        # What it learnt was another model's, and its workers passed their test as that one.
        forgotten = {"dimensions": 0} if "dimensions" in (pool.learnt_traits or ()) else {}
        fields, pool.learnt_traits = traits_to_learn(pool, {}) | forgotten | fields, []
        pool.workers.filter(secret_hash__isnull=False, state=Worker.State.READY).update(state=Worker.State.LOADING)
    if fields.get("kind", pool.kind) != pool.kind:
        fields = {"dimensions": 0, "image_tokens": None} | fields
    if changes := apply(pool, fields):
        if changes.get("rent_nanos") and pool.dedicated_to and pool.dedicated_to.closed_at:
            raise conflict(f"{pool.dedicated_to} is closed, so nobody would pay the rent.", param="rent")
        if changes.keys() & {"kind", "dimensions"}:
            _check_kind(pool, is_new="kind" in changes)
        if changes.get("dedicated_to") and not pool.share_cache:
            _clear_caches_for_new_owner(pool)
        pool.learnt_traits = [name for name in pool.learnt_traits or () if name not in changes]
        pool.save(update_fields=[*changes, "learnt_traits"])
        audit_log.record(actor, "pool.changed", None, name=pool.name, changes=changes)
        if "rent_nanos" in changes:
            audit_log.record(actor, "rent.changed", renter or pool.dedicated_to, pool=pool.name, nanos=pool.rent_nanos)
    if changes.keys() & {"dedicated_to", "share_cache"} and (
        cause := compatibility.shared_cache(pool, leaks_prompts=True)
    ):
        # Now, and not at the next probe.
        pool.workers.filter(leaks_prompts=True).update(state=Worker.State.LOADING, problem=probe.as_problem(cause))


@transaction.atomic
def learn_traits(
    pool: Pool, actor: NamedActor, reported: Mapping[str, Any], *, but: Collection[str] = (), **fields: Any
) -> None:
    """Take a worker's `reported` traits in place of an earlier worker's, except those in `but`, and set `fields`."""
    rows.lock(pool, no_key=False)
    if pool.served_model and fields.get("served_model", pool.served_model) != pool.served_model:
        change(pool, actor, served_model=fields["served_model"])  # first, to forget the other model's vectors
    learn_kind(pool, actor, reported)
    taken = {name: value for name, value in traits_to_learn(pool, reported).items() if name not in but}
    change(pool, actor, **(taken | fields))
    learnt = sorted({*(pool.learnt_traits or ()), *(name for name in TRAITS if name in taken or name in fields)})
    if learnt != pool.learnt_traits:
        pool.learnt_traits = learnt
        pool.save(update_fields=["learnt_traits"])


def learn_kind(pool: Pool, actor: NamedActor, reported: Mapping[str, Any]) -> None:
    """Give a locked pool its worker's kind if nothing has settled that yet, and refuse a worker of another."""
    if pool.kind == GENERATION and (kind := reported.get("kind", GENERATION)) != GENERATION:
        is_settled = pool.workers.filter(state__in=lookups.SERVING) or pool.offered_models.exclude(output_price_nanos=0)
        if not is_settled:
            change(pool, actor, kind=kind)
    if cause := compatibility.wrong_kind(pool, reported):
        raise conflict(cause, code="wrong_kind")


def drop_learnt_image_support(pool: Pool, actor: NamedActor, reported: Mapping[str, Any]) -> None:
    """Stop a pool taking images if it only learnt to, and this worker cannot see, as after a rollback.

    Refusing the worker would cost the pool its room for text too.
    """
    if pool.image_tokens and "image_tokens" in (pool.learnt_traits or ()) and not reported.get("image_tokens"):
        change(pool, actor, image_tokens=None)


def reported_traits(model_entry: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a pool that are in a worker's entry at /v1/models. Draftline's own worker gives them."""
    reported = {name: model_entry[name] or empty for name, empty in TRAITS.items() if name in model_entry}
    if isinstance(listed := reported.get("supported_parameters"), list):  # a newer worker, or another host, knows more
        reported["supported_parameters"] = [name for name in listed if name in traits.PARAMETERS]
    return reported


def reported_drafter(model_entry: Mapping[str, Any]) -> str | None:
    """The drafter that a worker's entry at /v1/models names: empty if it has none, and None if it does not say."""
    if "drafter" not in model_entry:
        return None
    return probe.as_problem(str(model_entry["drafter"] or ""))[:200]


def traits_to_learn(pool: Pool, reported: Mapping[str, Any]) -> dict[str, Any]:
    """The traits that a pool would take from a worker's report.

    One that staff set is never replaced. One that only an earlier worker reported is cleared. A kind and a length of
    vector are learnt once, since callers' code and stored vectors depend on them.
    """
    replaceable = set(pool.learnt_traits or ()) - {"kind", "dimensions"}
    return {
        name: reported.get(name, blank)
        for name, blank in _blank_traits().items()
        if name in replaceable or (name in reported and getattr(pool, name) == blank)
    }


def learns_from(pool: Pool, *, is_only_worker: bool) -> bool:
    """Whether a pool takes a worker's traits: it does from its only worker, and from any while it knows nothing."""
    has_no_traits = all(getattr(pool, name) == blank for name, blank in _blank_traits().items())
    return is_only_worker or has_no_traits or not pool.served_model


def _blank_traits() -> dict[str, Any]:
    blank = Pool()
    return {name: getattr(blank, name) for name in TRAITS}


def _check_kind(pool: Pool, *, is_new: bool) -> None:
    """Refuse a kind or a length of vector that the pool's workers or models contradict."""
    param = "kind" if is_new else "dimensions"
    if is_new and pool.workers.filter(state__in=lookups.SERVING).exists():
        message = f"The workers of {pool} serve another kind of model. Remove them first, or add another pool."
        raise conflict(message, param=param, code="pool_in_use")
    for model in pool.offered_models.order_by("pk"):
        if cause := compatibility.mixed_pools(model.name, [pool, *model.pools.exclude(pk=pool.pk)]):
            raise conflict(cause, param=param, code="wrong_kind")
        if is_new and pool.kind == GENERATION:  # its output would be free
            message = f"{model} has no output price. First run: draftline admin remove-model {model} --pool {pool}"
            raise conflict(message, param=param, code="pool_in_use")
        if is_new and model.output_price_nanos:
            message = f"{model} has an output price. First run: draftline admin set-model {model} --output-price 0"
            raise conflict(message, param=param, code="pool_in_use")


def _check_dedication(pool: Pool, organisation: Organisation | None) -> None:
    privacy.check_dedication(pool, organisation)
    if organisation is None:
        return
    others = Organisation.objects.filter(pins__pool=pool).exclude(pk=organisation.pk).distinct().order_by("slug")
    if slugs := ", ".join(others.values_list("slug", flat=True)[:20]):
        raise conflict(
            f"The pool {pool} cannot be dedicated while others are pinned to it. First unpin: {slugs}.",
            param="dedicated_to",
            code="pool_in_use",
        )


def _clear_caches_for_new_owner(pool: Pool) -> None:
    """Refuse a new owner while a worker leaks prompts, and have the other workers' caches tested again.

    A server that ignores `cache_salt` still holds earlier prompts, which the new owner could detect.
    """
    if urls := ", ".join(pool.workers.filter(leaks_prompts=True).order_by("url").values_list("url", flat=True)[:20]):
        raise conflict(
            f"{pool.dedicated_to} could detect others' prompts in the cache of {urls}. Take each out with "
            "remove-worker, dedicate the pool, and restart the server before you add it again.",
            param="dedicated_to",
            code="pool_in_use",
        )
    # The test overwrites the last prompt in each of llama.cpp's slots, and gateways reuse none until it has run.
    pool.workers.update(cache_tested_at=None)


PoolField = partial(Field, find=lookups.find_pool, table="fleet.Pool")
_Served = partial(Field, clearable=True, section="What its workers serve")
_Routing = partial(Field, section="Routing")
_Scaling = partial(Field, section="Scaling and cost")


# A field listed here is in the console's form, the API and the commands, and each of them shows it.
_POOL = (
    Field("name", Kind.TEXT, "Name", "Such as qwen-h100. It cannot be changed later.", most=100),
    _Served("served_model", Kind.TEXT, "Served model", "The model's name on its workers. Others are refused."),
    _Served("kind", Kind.TEXT, "Kind", "generation, embedding or rerank.", clearable=False),
    _Served("dimensions", Kind.WHOLE, "Dimensions", "The length of its embeddings. 0: not known.", clearable=False),
    _Served(
        "image_tokens",
        Kind.WHOLE,
        "Tokens an image",
        "The most that one image of up to 2,048 pixels a side takes. 0: no images. Empty: as its workers say.",
    ),
    _Served("quantization", Kind.TEXT, "Quantization", "How the weights are stored, as in fp8."),
    _Served("drafter", Kind.TEXT, "Drafter", "Its name, as /v1/models shows it."),
    _Served(
        "default_parameters",
        Kind.SAMPLING,
        "Default parameters",
        "Published, and sent when a request gives none, such as temperature=0.6,top_k=20.",
        flag="--defaults",
    ),
    _Served(
        "supported_parameters",
        Kind.WORDS,
        "Supported parameters",
        "What its workers honour. Any other is refused. Empty: all that vLLM does.",
        flag="--parameters",
    ),
    _Served("thinking_switch", Kind.TEXT, "Thinking switch", "The chat template's variable. Empty: it has none."),
    _Served("reasoning_efforts", Kind.WORDS, "Reasoning efforts", "The levels that the chat template takes."),
    _Routing("weight", Kind.WHOLE, "Weight", "Its share of a model's new conversations. With 0 it serves only pins."),
    _Routing("is_fallback", Kind.SWITCH, "Fallback", "It takes only what other pools cannot.", api_name="fallback"),
    _Routing(
        "dedicated_to",
        Kind.RECORD,
        "Dedicated to",
        "The one organisation that can use it. Empty: it is shared.",
        clearable=True,
        find=organisations.find,
        flag="--dedicate-to",
        clear_flag="--shared",
    ),
    _Routing(
        "rent_nanos",
        Kind.USD,
        "Rent for a GPU-hour (USD)",
        "Its organisation pays this while its workers are ready, and nothing for tokens. Empty: it pays for tokens.",
        clearable=True,
        least=1,
        clear_flag="--no-rent",
    ),
    _Routing(
        "share_cache",
        Kind.SWITCH,
        "Share the prompt cache",
        "Take servers that ignore cache_salt. Organisations can then detect each other's prompts.",
    ),
    PoolField(
        "twin",
        Kind.RECORD,
        "Twin",
        "A pool with the same model and no drafter. It takes the requests that switch speculation off.",
        clearable=True,
        section="Routing",
    ),
    _Routing("paid_weight", Kind.WHOLE, "Paid weight", "A paying organisation's turns in the queue, for each other's."),
    _Routing(
        "kept_for_paid_percent",
        Kind.WHOLE,
        "Kept for paid (%)",
        "The share of its slots, rounded down, that only paying organisations fill.",
        flag="--kept-for-paid",
    ),
    _Routing("silence_seconds", Kind.WHOLE, "Silence (s)", "A request fails if a worker sends nothing for this long."),
    _Scaling("min_workers", Kind.WHOLE, "Fewest workers", "The fewest that it wants."),
    _Scaling("max_workers", Kind.WHOLE, "Most workers", "With 0, nothing scales this pool."),
    _Scaling(
        "target_load_percent",
        Kind.WHOLE,
        "Target load (%)",
        "The share of its slots that running and queued requests should fill.",
        flag="--target-load",
    ),
    _Scaling("worker_concurrency", Kind.WHOLE, "Slots a worker", "For scaling, while no worker says how many it has."),
    _Scaling("gpus_per_worker", Kind.WHOLE, "GPUs a worker", "For the cost of a worker that does not say."),
    _Scaling("gpu_hour_cost_nanos", Kind.USD, "Cost of a GPU-hour (USD)", "For its margin.", suggested=0),
)


CHANGE_POOL = Action("PoolChanges", "fleet.change_pool", change, _POOL)
POOL_SETTINGS = replace(CHANGE_POOL.without("name"), name="PoolSettings")
ADD_POOL = Action("NewPool", "fleet.add_pool", add, requiring(_POOL, "name"))
POOL_BY_NAME = PoolField("pool", Kind.RECORD, "Pool", required=True)
