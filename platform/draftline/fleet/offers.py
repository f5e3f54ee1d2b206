"""Putting models on offer, and workers behind them."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor, NamedActor
from draftline.accounts.models import Organisation
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.drafters import privacy
from draftline.fleet import access, fit, price_history, probe, traits, worker_settings
from draftline.fleet.addresses import normalise_address
from draftline.fleet.inspection import Inspection
from draftline.fleet.models import Alias, Model, Pool, Worker
from draftline.notices import model_news
from draftline_billing.database import exclusive_transaction

NAMES = "names of models"  # the lock under which a model or an alias takes one
_LAST_YEAR = 2200
_TRAITS: dict[str, Any] = {
    "quantization": "",
    "drafter": "",
    "thinking_switch": "",
    "default_parameters": {},
    "supported_parameters": [],
    "reasoning_efforts": [],
}
SERVING = (Worker.State.READY, Worker.State.RESTARTING)


def live_workers(states: Collection[str] = (Worker.State.READY,)) -> QuerySet[Worker]:
    """An embedded worker serves only the gateway that was started with it. Any other's may be long gone."""
    return Worker.objects.filter(
        Q(embedded=False) | Q(url=settings.EMBEDDED_WORKER_URL), enabled=True, state__in=states
    )


def on_offer() -> QuerySet[Model]:
    """The models that callers can name: first those that have a worker."""
    workers = live_workers().filter(pool__offered_models=OuterRef("pk"))
    unretired = Model.objects.filter(enabled=True).exclude(retires_at__lte=timezone.now())
    return unretired.alias(has_worker=Exists(workers)).order_by("-has_worker", "name")


@transaction.atomic
def offer_model(name: str, pool_name: str, actor: Actor, **terms: Any) -> tuple[Model, bool]:
    """Offer a model from a pool, or add the pool and change the terms that are given. Returns it, and if it is new."""
    model = model_named(name) or Model(name=name)
    is_new = model.pk is None
    _save(model, terms)
    model.pools.add(pool_named(pool_name, actor))
    audit_log.record(actor, "model.offered", None, model=model.name, pool=pool_name, **terms)
    return model, is_new


@transaction.atomic
def save_model(model: Model, actor: Actor, **terms: Any) -> None:
    """Add a model, or change the terms that are given. `pools` and `private_to` replace its lists; None is public."""
    if "private_to" in terms:
        terms = {"is_private": terms["private_to"] is not None, **terms, "private_to": terms["private_to"] or []}
    if model.pk and terms.get("pools") is not None and "is_private" not in terms:
        terms |= _privacy_without_pools(model, terms["pools"])
    is_new, lists = model.pk is None, {name: terms.pop(name, None) for name in ("pools", "private_to")}
    changes = _save(model, terms)
    for name, listed in lists.items():
        if listed is not None and set(listed) != set(getattr(model, name).all()):
            getattr(model, name).set(listed)
            changes[name] = sorted(set(map(str, listed)))
    if changes:
        audit_log.record(actor, "model.added" if is_new else "model.changed", None, name=model.name, changes=changes)


def _privacy_without_pools(model: Model, pools: Collection[Pool]) -> dict[str, Any]:
    """The terms that keep a model hidden, if only its dedicated pools hid it and `pools` would not."""
    rows.lock(model)
    before = set(model.pools.all())
    is_hidden_by_pools = not model.is_private and not access.pools_for(before, access.Standing(organisation_id=0))
    loses_one = any(pool.dedicated_to_id for pool in before.difference(pools))
    if not (is_hidden_by_pools and loses_one) or (pools and all(pool.dedicated_to_id for pool in pools)):
        return {}
    return {"is_private": True, "private_to": {pool.dedicated_to for pool in (*before, *pools) if pool.dedicated_to}}


def _save(model: Model, terms: Mapping[str, Any]) -> dict[str, Any]:
    if model.pk:
        rows.lock(model)  # before the names' lock, as an edit form holds this one already
        price_history.apply_due(model)
    with exclusive_transaction(NAMES):
        if model.retires_at and not model.has_retired and terms.get("retires_at", model.retires_at) != model.retires_at:
            model_news.withdraw(model_news.retirement_occasion(model), f"The retirement of {model} has changed")
        if model.pk and terms.get("name", model.name) != model.name:
            _keep_served_name(model)
        changes = _apply(model, terms)
        if "retires_at" in changes and model.retires_at:
            check_is_to_come(model.retires_at, "retires_at")
        _check_name_and_successor(model)
        model.chosen_context_length = terms.get("context_length", model.chosen_context_length)
        model.save()
        price_history.note(model)
    return changes


def _keep_served_name(model: Model) -> None:
    """A pool that names no model asks its workers for each by its name on offer, so a rename must keep that."""
    listed = Worker.objects.filter(pool__offered_models=model).values_list("adapters", flat=True)
    if any(adapter.lower() == model.name.lower() for adapters in listed for adapter in adapters or ()):
        message = "Its workers know its adapter by this name. Give it an alias instead."
        raise DraftlineError(message, status=409, code="conflict", param="name")
    for pool in Pool.objects.filter(Q(offered_models=model) | Q(twin_of__offered_models=model), served_model=""):
        if set(fit.models_of(pool)) == {model}:
            Pool.objects.filter(pk=pool.pk, served_model="").update(served_model=model.name)
        elif pool.workers.exists():
            message = f"The workers of {pool} are asked for it by this name. First move it to a pool of its own."
            raise DraftlineError(message, status=409, code="conflict", param="name")


def _check_name_and_successor(model: Model) -> None:
    if Model.objects.filter(name__iexact=model.name).exclude(pk=model.pk).exists():
        raise DraftlineError(f"The model {model} already exists.", status=409, code="already_exists", param="name")
    if Alias.objects.filter(name__iexact=model.name).exists():
        message = f"The alias {model} would hide it. Choose another name, or remove that alias first."
        raise DraftlineError(message, status=409, code="already_exists", param="name")
    successor = model.successor
    while successor and successor.pk != model.pk:
        successor = successor.successor
    if successor:
        raise DraftlineError(f"{model} cannot succeed itself, directly or through others.", param="successor")


def check_is_to_come(moment: datetime, param: str) -> None:
    if moment <= timezone.now() or moment.year > _LAST_YEAR:
        raise DraftlineError(f"Choose a moment that is still to come, and before the year {_LAST_YEAR}.", param=param)


@transaction.atomic
def take_pool_off(model: Model, pool: Pool, actor: Actor) -> None:
    rows.lock(model)
    pools = set(model.pools.all())
    if pool not in pools:
        known = ", ".join(sorted(map(str, pools))) or "none"
        raise DraftlineError(f"The pool {pool} does not serve {model}. Its pools are: {known}.", param="pool")
    save_model(model, actor, pools=pools - {pool})


@transaction.atomic
def remove_model(model: Model, actor: Actor) -> None:
    if alias := Alias.objects.filter(model=model).first():
        raise DraftlineError(f"The alias {alias} names it. Move or remove that first.", status=409, code="conflict")
    audit_log.record(actor, "model.removed", None, name=model.name)
    model.delete()


def model_named(name: str) -> Model | None:
    return Model.objects.filter(name__iexact=name).first() if name.isprintable() else None


def find_model(name: str, param: str | None = None) -> Model:
    if model := model_named(name):
        return model
    known = ", ".join(Model.objects.order_by("name").values_list("name", flat=True)[:20]) or "none yet"
    message = f"There is no model {name[:100]!r}. The models are: {known}."
    raise DraftlineError(message, status=404, code="not_found", param=param)


@transaction.atomic
def add_worker(
    address: str,
    pool_name: str,
    actor: Actor,
    *,
    max_concurrency: int = 0,
    seen: Inspection | None = None,
) -> Worker:
    """`seen` is what was found on asking it, as `adding.add_worker` does. A pool learns from its only worker."""
    pool = pool_named(pool_name, actor)
    worker = Worker(pool=pool, url=clean_address(address), max_concurrency=max_concurrency)
    check_fields(worker)
    check_address_is_free(worker.url)
    if seen and (serves := seen.listing):
        name = pool.served_model or (next(iter(serves)) if len(serves) == 1 else "")
        described = serves.get(name, {})
        if cause := fit.wrong_model(pool, serves) or fit.short_context(pool, described.get("max_model_len")):
            raise DraftlineError(cause)
        if not pool.served_model or not pool.workers.exists():
            learn(pool, actor, traits_in(described), served_model=name)
        if cause := fit.broken_promise(pool, described):
            raise DraftlineError(cause)
        worker.problem, worker.drafter = probe.as_problem(fit.unnamed_model(pool, serves)), drafter_in(described)
    if seen:
        if cause := fit.shared_cache(pool, seen.leaks_prompts):
            raise DraftlineError(cause)
        vars(worker).update(seen.worker_fields(pool.served_model))
        worker.problem = str(seen.failure or worker.problem)
        if not seen.suffices_for(pool):  # a probe lets it in, once its key and its cache have been tested
            worker.state = Worker.State.LOADING
    worker.save()
    audit_log.record(actor, "worker.added", None, url=worker.url, pool=pool.name)
    return worker


def check_address_is_free(url: str) -> None:
    if known := Worker.objects.filter(url=url).first():
        raise DraftlineError(f"The worker {url} is already in the pool {known.pool}.", param="url")


@transaction.atomic
def change_worker(worker: Worker, actor: Actor, *, max_concurrency: int) -> None:
    lock(worker)
    if changes := _apply(worker, {"max_concurrency": max_concurrency}):
        worker.save(update_fields=list(changes))
        worker_settings.keep(worker, **changes)
        audit_log.record(actor, "worker.changed", None, url=worker.url, changes=changes)


def find_worker(address: str) -> Worker:
    url = clean_address(address)
    if worker := Worker.objects.select_related("pool").filter(url=url).first():
        return worker
    raise DraftlineError(f"There is no worker at {url}. list-workers shows them.", status=404, code="not_found")


@transaction.atomic
def describe_pool(pool: Pool, actor: NamedActor, **fields: Any) -> None:
    """Change the settings that are given, and keep the others."""
    lock(pool)
    if fields.get("name", pool.name) != pool.name:
        raise DraftlineError(
            "A pool cannot be renamed, as its receipts and costs know it by name. Add another pool.", param="name"
        )
    if "dedicated_to" in fields:
        check_dedication(pool, fields["dedicated_to"])
    if pool.served_model and fields.get("served_model", pool.served_model) != pool.served_model:
        # What it learnt was another model's, and its workers passed their test as that one.
        fields, pool.learnt_traits = to_learn(pool, {}) | fields, []
        pool.workers.filter(secret_hash__isnull=False, state=Worker.State.READY).update(state=Worker.State.LOADING)
    if changes := _apply(pool, fields):
        if changes.get("dedicated_to") and not pool.share_cache:
            _clear_caches_for_new_owner(pool)
        pool.learnt_traits = [name for name in pool.learnt_traits or () if name not in changes]
        pool.save(update_fields=[*changes, "learnt_traits"])
        audit_log.record(actor, "pool.changed", None, name=pool.name, changes=changes)
    if changes.keys() & {"dedicated_to", "share_cache"} and (cause := fit.shared_cache(pool, leaks_prompts=True)):
        # Now, and not at the next probe.
        pool.workers.filter(leaks_prompts=True).update(state=Worker.State.LOADING, problem=probe.as_problem(cause))


def _clear_caches_for_new_owner(pool: Pool) -> None:
    """A server that ignores `cache_salt` still holds the prompts of those who used the pool before."""
    if urls := ", ".join(pool.workers.filter(leaks_prompts=True).order_by("url").values_list("url", flat=True)[:20]):
        raise DraftlineError(
            f"{pool.dedicated_to} could detect others' prompts in the cache of {urls}. Take each out with "
            "remove-worker, dedicate the pool, and restart the server before you add it again.",
            status=409,
            code="pool_in_use",
            param="dedicated_to",
        )
    # The test overwrites the last prompt in each of llama.cpp's slots, and gateways reuse none until it has run.
    pool.workers.update(cache_tested_at=None)


@transaction.atomic
def learn(pool: Pool, actor: NamedActor, told: Mapping[str, Any], *, but: Collection[str] = (), **fields: Any) -> None:
    """Take the traits that a worker has `told` of, in place of an earlier worker's. `fields` are set regardless."""
    lock(pool)
    taken = {name: value for name, value in to_learn(pool, told).items() if name not in but}
    describe_pool(pool, actor, **(taken | fields))
    learnt = sorted({*(pool.learnt_traits or ()), *(name for name in _TRAITS if name in taken or name in fields)})
    if learnt != pool.learnt_traits:
        pool.learnt_traits = learnt
        pool.save(update_fields=["learnt_traits"])


def check_dedication(pool: Pool, organisation: Organisation | None) -> None:
    privacy.check_dedication(pool, organisation)
    if organisation is None:
        return
    others = Organisation.objects.filter(pins__pool=pool).exclude(pk=organisation.pk).distinct().order_by("slug")
    if slugs := ", ".join(others.values_list("slug", flat=True)[:20]):
        raise DraftlineError(
            f"The pool {pool} cannot be dedicated while others are pinned to it. First unpin: {slugs}.",
            status=409,
            code="pool_in_use",
            param="dedicated_to",
        )


def traits_in(described: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a pool that are in a worker's entry at /v1/models. Draftline's own worker gives them."""
    told = {name: described[name] or empty for name, empty in _TRAITS.items() if name in described}
    if isinstance(listed := told.get("supported_parameters"), list):  # a newer worker, or another host, knows more
        told["supported_parameters"] = [name for name in listed if name in traits.PARAMETERS]
    return told


def drafter_in(described: Mapping[str, Any]) -> str | None:
    """The drafter that a worker's entry at /v1/models names: empty if it has none, and None if it does not say."""
    if "drafter" not in described:
        return None
    return probe.as_problem(str(described["drafter"] or ""))[:200]


def to_learn(pool: Pool, told: Mapping[str, Any]) -> dict[str, Any]:
    """The traits that a pool takes from a worker: never one that staff set. What only an earlier one told of goes."""
    return {
        name: told.get(name, blank)
        for name, blank in _blank_traits().items()
        if name in (pool.learnt_traits or ()) or (name in told and getattr(pool, name) == blank)
    }


def has_no_traits(pool: Pool) -> bool:
    return all(getattr(pool, name) == blank for name, blank in _blank_traits().items())


def _blank_traits() -> dict[str, Any]:
    blank = Pool()
    return {name: getattr(blank, name) for name in _TRAITS}


def find_pool(name: str) -> Pool:
    check_fields(Pool(name=name))
    if pool := Pool.objects.filter(name=name).first():
        return pool
    known = ", ".join(Pool.objects.order_by("name").values_list("name", flat=True)[:20]) or "none yet"
    raise DraftlineError(f"There is no pool {name}. The pools are: {known}.", status=404, code="not_found")


def pool_named(name: str, actor: Actor = None) -> Pool:
    return get_or_add_pool(name, actor)[0]


@transaction.atomic
def get_or_add_pool(name: str, actor: Actor) -> tuple[Pool, bool]:
    """The pool, and whether it is new."""
    check_fields(Pool(name=name))
    pool, is_new = Pool.objects.get_or_create(name=name)
    if is_new:
        audit_log.record(actor, "pool.added", None, name=name)
    return pool, is_new


def clean_address(typed: str) -> str:
    try:
        return normalise_address(typed)
    except ValidationError as error:
        raise DraftlineError(error.messages[0], param="url") from None


def lock(row: models.Model) -> None:
    """As `rows.lock`, and nothing new can refer to the row either."""
    rows.lock(row, no_key=False)


def _apply(row: models.Model, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Set and check a row's fields. Returns those that changed, as the audit log takes them."""
    changes = {name: value for name, value in fields.items() if getattr(row, name) != value}
    for name, value in changes.items():
        setattr(row, name, value)
    check_fields(row)
    return {name: str(it) if isinstance(it, models.Model | datetime) else it for name, it in changes.items()}


def check_fields(row: models.Model) -> None:
    try:
        for field in row._meta.concrete_fields:
            if field.editable and isinstance(value := getattr(row, field.attname), str) and not value.isprintable():
                raise ValidationError({field.name: "It cannot hold control characters."})
        row.clean_fields()
        row.clean()
    except ValidationError as error:
        name, [message, *_] = next(iter(error.message_dict.items()))
        name = name.removesuffix("_nanos")
        raise DraftlineError(
            f"The {row._meta.verbose_name}'s {name.replace('_', ' ')}: {message}", param=name
        ) from None
