"""Registers the workers of `draftline up` at each start, and offers their models. Staff's changes are kept."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet

from draftline.catalogue import offers
from draftline.catalogue.models import EmbeddedPool, Model
from draftline.core.errors import DraftlineError
from draftline.fleet import probe
from draftline.fleet.drafters import swaps
from draftline.fleet.drafters.models import DrafterVersion
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import compatibility, pools
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import controls, inspection
from draftline.fleet.workers.inspection import Inspection
from draftline.protocol.types import GENERATION
from draftline_billing.database import database_now
from draftline_billing.money import parse_usd

FIRST_INPUT_PRICE_NANOS = parse_usd("0.10")
FIRST_OUTPUT_PRICE_NANOS = parse_usd("0.40")
FIRST_RETRIEVAL_PRICE_NANOS = parse_usd("0.02")  # for the input of a model that embeds or reranks
_ALWAYS_REPORTED = ("quantization", "drafter")  # of the worker. Its other traits give way to what staff set


def check_name(name: str) -> None:
    try:
        Model._meta.get_field("name").clean(name, None)
    except ValidationError as error:
        raise DraftlineError(f"{name!r} cannot name a model. {error.messages[0]} Choose one with --name.") from None


def check_address(url: str) -> None:
    if known := Worker.objects.filter(url=url, embedded=False).first():
        raise DraftlineError(f"The worker {url} is already in the pool {known.pool}. Use --no-worker, or remove it.")


def register(
    url: str,
    name: str,
    model_entry: Mapping[str, Any],
    max_concurrency: int,
    context_length: int | None = None,
    *,
    is_supervised: bool = False,
    version: DrafterVersion | None = None,
) -> Model | None:
    """Record the worker and offer its model. Returns the model, or None if staff have left its pool without one.

    `model_entry` is the worker's entry at /v1/models, with whatever else is known of it.
    """
    check_address(url)
    inspected = Inspection(probe.ModelListing({model_entry["id"]: dict(model_entry)}))
    if not is_supervised:  # a server that `up` only fronts
        inspected = _inspect(url, model_entry)
        model_entry = inspected.listing[model_entry["id"]]
    with transaction.atomic():
        pool, traits = pools.named(pool_name(name)), pools.reported_traits(model_entry)
        Worker.objects.filter(Q(pool=pool) | Q(url=url), embedded=True).delete()
        _, is_first_start = EmbeddedPool.objects.get_or_create(name=pool.name)
        # Its callers and its prices are for the kind that it had.
        if (kind := traits.get("kind", GENERATION)) != pool.kind and pool.offered_models.exists():
            raise DraftlineError(
                f"{name} names a model of the kind {pool.kind}, and this one's is {kind}. Choose another --name."
            )
        if cause := compatibility.shared_cache(pool, inspected.leaks_prompts):
            raise DraftlineError(f"{url} cannot serve. {cause}")
        if version:  # a pool's `drafter` is its workers' own
            traits.pop("drafter", None)
        # The first release did not record which traits staff had set. Those that the worker reports are its own.
        tracks_staff_edits = pool.learnt_traits is not None
        overrides = {
            name: value for name, value in traits.items() if name in _ALWAYS_REPORTED or not tracks_staff_edits
        }
        pools.learn_traits(
            pool, None, traits, but=["drafter"] if version else [], served_model=model_entry["id"], **overrides
        )
        model = _offer(name, pool, model_entry["max_model_len"], context_length, is_first_start)
        worker = Worker(
            pool=pool,
            url=url,
            max_concurrency=max_concurrency,
            embedded=True,
            takes_drafters=is_supervised and pool.kind == GENERATION,
            # Like a joined worker, one that `up` supervises sends heartbeats, and is not probed.
            secret_hash=secrets.token_hex(32) if is_supervised else None,
            last_seen_at=database_now() if is_supervised else None,
            drafter_version_id=version.pk if version else None,
        )
        controls.restore_settings(worker)
        worker.save()
        try:
            swaps.admit(worker, pool, pools.reported_drafter(model_entry))
        except ProbeFailed:
            raise DraftlineError(f"{version} was withdrawn while it loaded. Start `draftline up` again.") from None
        Worker.objects.filter(pk=worker.pk).update(**inspected.worker_fields(model_entry["id"]))
    return model


def _inspect(url: str, model_entry: Mapping[str, Any]) -> Inspection:
    """Inspect a running server. Its listing is `model_entry`, with the kind of model that its answers show."""
    served = model_entry["id"]

    def inspect_as(kind: str) -> Inspection:
        inspect = partial(inspection.inspect, kind=kind)
        return probe.call(settings.WORKER_API_KEY, inspect, url, served, model_entry["max_model_len"])

    probed = inspect_as(GENERATION)
    if probed.other_kind:
        probed = inspect_as(probed.other_kind)
    if probed.failure and (probed.failure.refuses_key or probed.listing):
        raise DraftlineError(str(probed.failure))
    found = {name: value for name, value in probed.listing.get(served, {}).items() if name in ("kind", "dimensions")}
    return replace(probed, listing=probe.ModelListing({served: {**model_entry, **found}}))


def _offer(name: str, pool: Pool, own_length: int, given_length: int | None, is_first_start: bool) -> Model | None:
    # `name` finds the model only at the first start. From then on it is its pool's, whatever staff have named it.
    locked = Model.objects.select_for_update(no_key=True).order_by("pk")
    its_own = locked.filter(pk__in=pool.offered_models.values("pk"))
    model = its_own.filter(name__iexact=name).first() or its_own.first()
    if model is None and not is_first_start:
        return None
    model = model or locked.filter(name__iexact=name).first()
    if model is None:
        generates = pool.kind == GENERATION
        model, _ = offers.offer_model(
            name,
            pool.name,
            None,
            input_price_nanos=FIRST_INPUT_PRICE_NANOS if generates else FIRST_RETRIEVAL_PRICE_NANOS,
            output_price_nanos=FIRST_OUTPUT_PRICE_NANOS if generates else 0,
            context_length=own_length,
        )
        model.chosen_context_length = None
    elif compatibility.mixed_pools(model.name, {pool, *model.pools.all()}):
        raise DraftlineError(
            f"{model} is on offer as a model of another kind, or other vectors. Choose another --name."
        )
    # Workers of its other pools were admitted for what it has now, and may take no more.
    shared_length = model.context_length if model.pools.exclude(pk=pool.pk).exists() else own_length
    model.context_length = given_length or min(model.chosen_context_length or shared_length, own_length)
    model.save(update_fields=["context_length", "chosen_context_length"])
    model.pools.add(pool)
    return model


def pool_name(model_name: str) -> str:
    return f"local-{model_name}"[:100]


def worker_at(url: str) -> Worker | None:
    return Worker.objects.filter(url=url, embedded=True).first()


def left_out() -> QuerySet[Model]:
    """The models that an earlier start offered, and that now have no worker. They keep their terms for a later one."""
    earlier = offers.on_offer().filter(pools__name__in=EmbeddedPool.objects.values("name"))
    return earlier.exclude(pools__workers__in=Worker.objects.all()).distinct().order_by("name")


def withdraw() -> None:
    """Delete the records of the last start's workers."""
    Worker.objects.filter(embedded=True).delete()
