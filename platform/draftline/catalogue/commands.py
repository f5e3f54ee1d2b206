"""`draftline admin`'s commands for the models on offer, their prices, aliases and pins."""

import json
import os
from typing import Annotated, Any

import typer
from django.db import transaction

from draftline.accounts import organisations
from draftline.accounts.commands import Org
from draftline.catalogue import aliases, declarations, listing, offers, pins, price_changes
from draftline.catalogue.aliases import SET_ALIAS
from draftline.catalogue.models import DEFAULT_DISCOUNT_PERCENT, Pin, Priced
from draftline.catalogue.offers import CHANGE_MODEL, PRICES, REQUIRED_FIELDS
from draftline.catalogue.pins import ADD_PIN
from draftline.catalogue.price_changes import SCHEDULE_PRICES
from draftline.catalogue.staff_api import OfferOut, PinOut, PriceChangeOut
from draftline.core.commands import Given, Result, command, table
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action
from draftline.fleet import lookups
from draftline.fleet.models import Pool
from draftline.fleet.pools.commands import Name, NewOrOldPool, OnlyPool
from draftline.fleet.pools.pools import POOL_SETTINGS
from draftline.protocol.types import GENERATION
from draftline_billing.money import format_usd

app = typer.Typer()

_TERMS = CHANGE_MODEL.only(*(each.name for each in PRICES), "context_length", "private_to")
_UNDECLARED = {"--cached-input-price": "", "--discount": str(DEFAULT_DISCOUNT_PERCENT)}  # what leaving one out means
PoolName = Annotated[str, typer.Option("--pool", metavar="POOL")]
KeyId = Annotated[int | None, typer.Option("--key", metavar="ID", help="Only this key of the organisation's.")]


@command(app, _TERMS)
def add_model(given: Given, name: str, pool: NewOrOldPool) -> Result:
    """Offer a model from a pool. For a model already on offer, add the pool: what is left out stays as it is."""
    generates = not (pool.isprintable() and Pool.objects.filter(name=pool).exclude(kind=GENERATION).exists())
    required = {*REQUIRED_FIELDS, *(["output_price_nanos"] if generates else [])}
    missing = [each.option for each in _TERMS.fields if each.name in required - given.keys()]
    if missing and not offers.model_named(name):
        hint = f" If it embeds or reranks, first run add-pool {pool} --kind KIND." * (missing == ["--output-price"])
        raise DraftlineError(f"There is no model {name[:100]!r} yet, and a new one needs {', '.join(missing)}.{hint}")
    audience = {"private_to": given.pop("private_to")} if "private_to" in given else {}
    with transaction.atomic():  # so that a private one is never public
        model, is_new = offers.offer_model(name, pool, None, **given)
        CHANGE_MODEL.run(None, model, **audience)
    prices = f"{format_usd(model.input_price_nanos)} in"
    if generates:
        prices += f" and {format_usd(model.output_price_nanos)} out"
    text = f"{'Added' if is_new else 'Updated'} {model.name} on the pool {pool}: {prices} for a million tokens."
    if not lookups.find_pool(pool).served_model:
        text += f"\nIt will sell whatever its first worker serves. To prevent that: set-pool {pool} --served-model NAME"
    return Result({"model": model.name, "pool": pool, "created": is_new}, text)


@command(app)
def list_models() -> Result:
    """Show each model's pools, and its prices for a million tokens."""
    models = listing.with_aliases_and_prices(listing.every_model())
    rows = [
        {
            "model": model.name,
            "kind": model.kind or "",
            "pools": ", ".join(map(str, model.pools.all())),
            **_price_columns(model),
            "context": f"{model.context_length:,}",
            "switched": "on" if model.enabled else "off",
            "aliases": ", ".join(model.alias_names),
            "life": listing.availability(model),
        }
        for model in models
    ]
    text = table(rows) or "There are no models. Offer one with add-model."
    return Result({"models": OfferOut(models, many=True).data}, text)


@command(app)
def remove_model(
    name: str, pool: Annotated[str | None, typer.Option(help="Only take this pool off the model.")] = None
) -> Result:
    """Stop offering a model from one pool, or at all."""
    model = offers.find_model(name)
    if pool is None:
        offers.remove_model(model, None)
        return Result({"removed": model.name}, f"Removed the model {model}.")
    offers.take_pool_off(model, lookups.find_pool(pool), None)
    left = sorted(map(str, model.pools.all()))
    rest = f"It still has {', '.join(left)}." if left else "It has no pool now, so requests for it will fail."
    return Result({"model": model.name, "pools": left}, f"Took the pool {pool} off {model}. {rest}")


@command(app, CHANGE_MODEL.without("name", "pools"))
def set_model(
    given: Given, name: str, keep: Annotated[bool, typer.Option("--keep", help="Call off its retirement.")] = False
) -> Result:
    """Change a model's terms, make it private or public, or retire it. What is left out stays as it is."""
    kept = {"retires_at": None, "successor": None} if keep else {}
    if kept.keys() & given.keys():
        raise DraftlineError("Give --retire-at and --successor, or --keep, but not both.")
    CHANGE_MODEL.run(None, model := offers.find_model(name), **given, **kept)
    [model] = listing.with_aliases_and_prices(listing.every_model().filter(pk=model.pk))
    return Result(OfferOut(model).data, f"{model}: {listing.availability(model)}.")


@command(app, SCHEDULE_PRICES)
def schedule_price(given: Given, name: str) -> Result:
    """Change a model's prices from a moment to come. One that is left out stays. A rise is mailed to its users."""
    change = SCHEDULE_PRICES.run(None, offers.find_model(name), **given)
    text = f"Scheduled the change {change.pk}, for {change.starts_at:%Y-%m-%d %H:%M} UTC."
    return Result(PriceChangeOut(change).data, text)


@command(app)
def list_prices(name: str) -> Result:
    """Show a model's prices, past and scheduled."""
    changes = list(offers.find_model(name).price_changes.order_by("starts_at"))
    rows = [
        {"id": change.pk, "from (UTC)": f"{change.starts_at:%Y-%m-%d %H:%M}", **_price_columns(change)}
        for change in changes
    ]
    return Result({"prices": PriceChangeOut(changes, many=True).data}, table(rows))


def _price_columns(terms: Priced) -> dict[str, str]:
    price = terms.price
    nanos = {"input": price.input_nanos, "cached": price.cached_input_nanos, "output": price.output_nanos}
    return {heading: format_usd(each) for heading, each in nanos.items()} | {"discount": f"{terms.discount_percent}%"}


@command(app)
def cancel_price(
    name: str, change_id: Annotated[int, typer.Argument(metavar="ID", help="As list-prices shows it.")]
) -> Result:
    """Cancel a scheduled change of prices."""
    price_changes.cancel(price_changes.find(offers.find_model(name), change_id), None)
    return Result({"cancelled": change_id}, f"Cancelled the change {change_id}.")


@command(app)
def set_alias(name: str, target: str) -> Result:
    """Let NAME stand for TARGET, which is a model or another alias."""
    alias = SET_ALIAS.run(None, name=name, target=target)
    return Result({"name": alias.name, "target": str(alias.target)}, f"{alias} now stands for {alias.target}.")


@command(app)
def remove_alias(name: str) -> Result:
    """Remove an alias. Requests that name it get 404."""
    aliases.remove(aliases.find(name), None)
    return Result({"removed": name}, f"Removed the alias {name}.")


@command(app)
def remove_pool(name: Name) -> Result:
    """Remove a pool that has no workers, and its pins. Its receipts and its costs stay."""
    pool = lookups.find_pool(name)
    pinned = sorted(set(pool.pins.values_list("organisation__slug", flat=True)))
    offers.remove_pool(pool, None)
    rest = f" These are no longer pinned to it: {', '.join(pinned)}." if pinned else ""
    return Result({"removed": name, "unpinned": pinned}, f"Removed the pool {name}.{rest}")


@command(app, ADD_PIN)
def pin(given: Given, org: Org) -> Result:
    """For the models that a pool serves, send an organisation's requests only to its pinned pools."""
    made, is_new = ADD_PIN.run(None, organisations.find(org), **given)
    text = f"{_who(made)} is {'now' if is_new else 'already'} pinned to {made.pool}."
    return Result({**PinOut(made).data, "created": is_new}, text)


@command(app)
def unpin(org: Org, pool: PoolName, key: KeyId = None) -> Result:
    """Remove a pin. An organisation's pin and its keys' pins are each their own."""
    found = pins.find(organisations.find(org), lookups.find_pool(pool), key)
    removed = PinOut(found).data
    pins.remove(found, None)
    return Result({"removed": removed}, f"{_who(found)} is no longer pinned to {pool}.")


@command(app)
def list_pins(
    org: Annotated[str | None, typer.Option("--org", metavar="ORG", help="Only this organisation's.")] = None,
    pool: OnlyPool = None,
) -> Result:
    """Show who is pinned to which pool."""
    listed = list(pins.listed(organisation=org, pool=pool))
    rows = [
        {"org": each.organisation.slug, "pool": each.pool, "key": f"{each.key_id}: {each.key}" if each.key else "all"}
        for each in listed
    ]
    return Result({"pins": PinOut(listed, many=True).data}, table(rows) or "There are no pins. Make one with pin.")


def _who(pin: Pin) -> str:
    return f"The key {pin.key} of {pin.organisation.slug}" if pin.key else pin.organisation.slug


@command(app)
def declare(
    declared: Annotated[str, typer.Argument(metavar="JSON", help="The pools and models, as the chart writes them.")],
    before: Annotated[str, typer.Option(metavar="JSON", help="The last ones, if the database has none.")] = "{}",
) -> Result:
    """Apply what has changed in a deployment's pools and models since it last declared them, and keep the rest."""
    try:
        now, earlier = _subjects(json.loads(declared)), _subjects(json.loads(before))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DraftlineError(f"That is not a declaration as the Helm chart writes it: {error!r}.") from None
    names = [subject.removeprefix("pool ") for subject in now if subject.startswith("pool ")]
    tokens = {name: os.environ.get(f"DRAFTLINE_JOIN_TOKEN_{name.upper().replace('-', '_')}", "") for name in names}

    applied, removed = declarations.apply(now, earlier, tokens)
    lines = [f"The {subject}: set {', '.join(changes)}." for subject, changes in applied.items()]
    lines += [f"Staff removed the model {name}, so its values are not applied." for name in removed]
    return Result({"applied": applied}, "\n".join(lines) or "Nothing has changed in the values.")


def _subjects(declared: dict[str, Any]) -> dict[str, dict[str, Any]]:
    subjects = {}
    for name, pool in declared.get("pools", {}).items():
        own = {"is_fallback": pool["fallback"], "token_key": pool["tokenKey"]}
        subjects[f"pool {name}"] = _fields(POOL_SETTINGS, pool["options"]) | own
    for name, model in declared.get("models", {}).items():
        options = dict(zip(model["terms"][::2], model["terms"][1::2], strict=True))
        own = {"pools": model["pools"]}
        subjects[f"model {name}"] = _fields(CHANGE_MODEL, _UNDECLARED | options) | own
    return subjects


def _fields(action: Action, options: dict[str, str]) -> dict[str, Any]:
    by_option = {field.option: field for field in action.fields}
    return {by_option[option].name: by_option[option].parse(typed) for option, typed in options.items()}
