"""Putting models on offer, and workers behind them."""

from collections.abc import Collection

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.errors import DraftlineError
from draftline.fleet.addresses import normalise_address
from draftline.fleet.models import Model, Pool, Worker


def live_workers() -> QuerySet[Worker]:
    """An embedded worker serves only the gateway that was started with it. Any other's may be long gone."""
    return Worker.objects.filter(Q(embedded=False) | Q(url=settings.EMBEDDED_WORKER_URL), enabled=True)


def on_offer() -> QuerySet[Model]:
    """The models that callers can name: first those that have a worker."""
    workers = live_workers().filter(pool__offered_models=OuterRef("pk"))
    return Model.objects.filter(enabled=True).alias(has_worker=Exists(workers)).order_by("-has_worker", "name")


@transaction.atomic
def offer_model(
    name: str,
    pool_name: str,
    actor: Actor,
    *,
    input_price_nanos: int,
    output_price_nanos: int,
    context_length: int,
    cached_input_price_nanos: int | None = None,
) -> tuple[Model, bool]:
    """Offer a model from a pool, or change its terms and add the pool. Returns it, and whether it is new."""
    terms = {
        "input_price_nanos": input_price_nanos,
        "cached_input_price_nanos": cached_input_price_nanos,
        "output_price_nanos": output_price_nanos,
        "context_length": context_length,
    }
    _check_fields(Model(name=name, **terms))
    model = Model.objects.filter(name__iexact=name).first() or Model(name=name)
    is_new = model.pk is None
    for field, value in terms.items():
        setattr(model, field, value)
    model.save()
    model.pools.add(pool_named(pool_name))
    audit_log.record(actor, "model.offered", None, model=model.name, pool=pool_name, **terms)
    return model, is_new


@transaction.atomic
def add_worker(
    address: str, pool_name: str, actor: Actor, *, max_concurrency: int = 0, serves: Collection[str] = ()
) -> Worker:
    """`serves` names the models that the worker says it has, where it could be asked."""
    pool = pool_named(pool_name)
    worker = Worker(pool=pool, url=clean_address(address), max_concurrency=max_concurrency)
    _check_fields(worker)
    if known := Worker.objects.filter(url=worker.url).first():
        raise DraftlineError(f"The worker {worker.url} is already in the pool {known.pool}.")
    if pool.served_model and serves and pool.served_model not in serves:
        raise DraftlineError(
            f"That worker serves {', '.join(serves)}, but the pool {pool} serves {pool.served_model}. Use another pool."
        )
    if not pool.served_model and len(serves) == 1:
        [pool.served_model] = serves
        _check_fields(pool)
        pool.save()
    worker.save()
    audit_log.record(actor, "worker.added", None, url=worker.url, pool=pool.name)
    return worker


def pool_named(name: str) -> Pool:
    _check_fields(Pool(name=name))
    return Pool.objects.get_or_create(name=name)[0]


def clean_address(typed: str) -> str:
    try:
        return normalise_address(typed)
    except ValidationError as error:
        raise DraftlineError(error.messages[0], param="url") from None


def _check_fields(row: models.Model) -> None:
    try:
        row.clean_fields()
        row.clean()
    except ValidationError as error:
        field, [message, *_] = next(iter(error.message_dict.items()))
        raise DraftlineError(
            f"The {row._meta.verbose_name}'s {field.removesuffix('_nanos').replace('_', ' ')}: {message}", param=field
        ) from None
