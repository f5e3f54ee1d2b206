"""Adding, changing and removing the models on offer, and staff's actions for that."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from draftline.accounts import audit_log, organisations
from draftline.accounts.audit_log import Actor
from draftline.catalogue import access, announcements, pins, price_history
from draftline.catalogue.models import Alias, Model
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.rows import apply
from draftline.core.staff_actions import Action, Field, Kind, requiring
from draftline.fleet.lookups import live_workers
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility
from draftline.fleet.pools.pools import PoolField, named
from draftline.protocol.types import GENERATION
from draftline_billing.database import exclusive_transaction

NAMES = "names of models"  # the lock that is held while a model or an alias takes a name
_LAST_YEAR = 2200
_PRICE = "USD for a million tokens."
_CACHED = "USD for a million tokens that a worker had cached. Empty: the input price."
_DISCOUNT = "The percentage off each price, for batches and flex requests."
_NEEDS_OUTPUT_PRICE = (
    "A model that generates needs an output price. For one that embeds or reranks, first give its pool that kind."
)
REQUIRED_FIELDS = ("input_price_nanos", "context_length")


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
    pool = named(pool_name, actor)
    _save(model, terms, {pool, *(() if is_new else model.pools.all())})
    model.pools.add(pool)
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
    changes = _save(model, terms, lists["pools"])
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
    is_hidden_by_pools = not model.is_private and not access.pools_for(before, access.VISITOR)
    loses_one = any(pool.dedicated_to_id for pool in before.difference(pools))
    if not (is_hidden_by_pools and loses_one) or (pools and all(pool.dedicated_to_id for pool in pools)):
        return {}
    return {"is_private": True, "private_to": {pool.dedicated_to for pool in (*before, *pools) if pool.dedicated_to}}


def _save(model: Model, terms: Mapping[str, Any], pools: Collection[Pool] | None) -> dict[str, Any]:
    """Check and save a model's terms. `pools` are those that it is about to have, if they change."""
    if model.pk:
        rows.lock(model)  # before the names' lock, as an edit form holds this one already
        price_history.apply_due(model)
    with exclusive_transaction(NAMES):
        if model.retires_at and not model.has_retired and terms.get("retires_at", model.retires_at) != model.retires_at:
            announcements.withdraw(announcements.retirement_occasion(model), f"The retirement of {model} has changed")
        if model.pk and terms.get("name", model.name) != model.name:
            _keep_served_name(model)
        kind = model.kind if pools is None else _kind_on(model, pools)
        if not model.pk and "output_price_nanos" not in terms:
            if kind in (GENERATION, None):
                raise DraftlineError(_NEEDS_OUTPUT_PRICE, param="output_price")
            model.output_price_nanos = 0
        changes = apply(model, terms)
        check_output_price(model, kind, model.output_price_nanos)
        if model.successor:
            check_same_kind(model.name, kind, model.successor, "successor")
        if "retires_at" in changes and model.retires_at:
            check_is_future(model.retires_at, "retires_at")
        _check_name_and_successor(model)
        model.chosen_context_length = terms.get("context_length", model.chosen_context_length)
        model.save()
        price_history.record(model)
    return changes


def _kind_on(model: Model, pools: Collection[Pool]) -> str | None:
    """The kind that a model has on these pools. It must be the one that it has now, which its callers rely on."""
    if cause := compatibility.mixed_pools(model.name, {*pools, *(model.pools.all() if model.pk else ())}):
        raise conflict(cause, param="pools", code="wrong_kind")
    return next((pool.kind for pool in pools), None)


def check_output_price(model: Model, kind: str | None, nanos: int) -> None:
    if nanos and kind not in (GENERATION, None):
        message = f"{model} is of the kind {kind}, and pays only for input. Its output price must be 0."
        raise DraftlineError(message, param="output_price")


def check_same_kind(name: str, kind: str | None, other: Model, param: str) -> None:
    """Refuse to send the callers of `name` to a model of another kind. A model with no pool has no kind yet."""
    if kind and other.kind not in (kind, None):
        message = f"{name} is of the kind {kind}, but {other} is of the kind {other.kind}. Choose one of the same kind."
        raise conflict(message, param=param, code="wrong_kind")


def _keep_served_name(model: Model) -> None:
    """Before a rename, record the old name as the served model of each pool that asks its workers for it."""
    listed = Worker.objects.filter(pool__offered_models=model).values_list("adapters", flat=True)
    if any(adapter.lower() == model.name.lower() for adapters in listed for adapter in adapters or ()):
        raise conflict("Its workers know its adapter by this name. Give it an alias instead.", param="name")
    for pool in Pool.objects.filter(Q(offered_models=model) | Q(twin_of__offered_models=model), served_model=""):
        if compatibility.models_of(pool).keys() == {model.name}:
            Pool.objects.filter(pk=pool.pk, served_model="").update(served_model=model.name)
        elif pool.workers.exists():
            message = f"The workers of {pool} are asked for it by this name. First move it to a pool of its own."
            raise conflict(message, param="name")


def _check_name_and_successor(model: Model) -> None:
    if Model.objects.filter(name__iexact=model.name).exclude(pk=model.pk).exists():
        raise conflict(f"The model {model} already exists.", param="name", code="already_exists")
    if Alias.objects.filter(name__iexact=model.name).exists():
        message = f"The alias {model} would hide it. Choose another name, or remove that alias first."
        raise conflict(message, param="name", code="already_exists")
    successor = model.successor
    while successor and successor.pk != model.pk:
        successor = successor.successor
    if successor:
        raise DraftlineError(f"{model} cannot succeed itself, directly or through others.", param="successor")


def check_is_future(moment: datetime, param: str) -> None:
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
        raise conflict(f"The alias {alias} names it. Move or remove that first.")
    audit_log.record(actor, "model.removed", None, name=model.name)
    model.delete()


def model_named(name: str) -> Model | None:
    return Model.objects.filter(name__iexact=name).first() if name.isprintable() else None


def find_model(name: str, param: str | None = None) -> Model:
    if model := model_named(name):
        return model
    known = ", ".join(Model.objects.order_by("name").values_list("name", flat=True)[:20]) or "none yet"
    raise not_found(f"There is no model {name[:100]!r}. The models are: {known}.", param=param)


@transaction.atomic
def remove_pool(pool: Pool, actor: Actor) -> None:
    """Remove a pool with its pins, and take it off its models. Its receipts and its costs stay."""
    rows.lock(pool, no_key=False)
    if count := pool.workers.count():
        raise conflict(
            f"The pool {pool} still has {count} worker{'' if count == 1 else 's'}. Drain and remove them first.",
            code="pool_in_use",
        )
    for pin in pool.pins.select_related("organisation"):
        pins.remove(pin, actor)
    for model in pool.offered_models.order_by("pk"):
        take_pool_off(model, pool, actor)
    # The status page reads this, to go on leaving its traffic out.
    owner = {"dedicated_to": str(pool.dedicated_to)} if pool.dedicated_to else {}
    audit_log.record(actor, "pool.removed", None, name=pool.name, **owner)
    pool.delete()


PRICES = (
    Field("input_price_nanos", Kind.USD, "Input price", _PRICE),
    Field("cached_input_price_nanos", Kind.USD, "Cached price", _CACHED, clearable=True),
    Field("output_price_nanos", Kind.USD, "Output price", f"{_PRICE} It is 0 if the model embeds or reranks."),
    Field("discount_percent", Kind.WHOLE, "Discount (%)", _DISCOUNT, most=100, flag="--discount"),
)
_MODEL = (
    Field("name", Kind.TEXT, "Name", most=100),
    *PRICES,
    Field("context_length", Kind.WHOLE, "Context length", "In tokens.", least=2),
    PoolField("pools", Kind.RECORDS, "Pools", "The whole list of those that serve it."),
    Field("enabled", Kind.SWITCH, "Published", "Callers can see it and use it."),
    Field(
        "private_to",
        Kind.RECORDS,
        "Its organisations",
        "Only these see it and use it. Give slugs or members' addresses.",
        clearable=True,
        find=organisations.find,
        clear_flag="--public",
    ),
    Field("retires_at", Kind.MOMENT, "Retires (UTC)", "Its users are mailed now.", clearable=True, flag="--retire-at"),
    Field(
        "successor",
        Kind.RECORD,
        "Successor",
        "Its 404 names this model, once it has retired.",
        clearable=True,
        find=find_model,
        table="fleet.Model",
    ),
)
CHANGE_MODEL = Action("OfferChanges", "fleet.change_model", save_model, _MODEL)
ADD_MODEL = Action(
    "NewOffer", "fleet.add_model", CHANGE_MODEL.rule, requiring(_MODEL, "name", "pools", *REQUIRED_FIELDS)
)
