"""`draftline admin`'s commands for the models on offer."""

from typing import Annotated

import typer

from draftline.cli.actions import Given, options_of
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.pools import NewOrOldPool
from draftline.cli.tables import table
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.fleet.actions import CHANGE_MODEL, NEEDED_OF_A_MODEL, PRICES
from draftline_billing.money import format_usd

app = typer.Typer()

_TERMS = CHANGE_MODEL.only(*(each.name for each in PRICES), "context_length", "private_to")


@app.command()
@options_of(_TERMS)
def add_model(given: Given, name: str, pool: NewOrOldPool, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Offer a model from a pool. For a model already on offer, add the pool: what is left out stays as it is."""
    from django.db import transaction

    from draftline.fleet import offers

    missing = [each.option for each in _TERMS.only(*NEEDED_OF_A_MODEL).fields if each.name not in given]
    if missing and not offers.model_named(name):
        raise DraftlineError(f"There is no model {name[:100]!r} yet, and a new one needs {', '.join(missing)}.")
    audience = {"private_to": given.pop("private_to")} if "private_to" in given else {}
    with transaction.atomic():  # so that a private one is never public
        model, is_new = offers.offer_model(name, pool, None, **given)
        CHANGE_MODEL.run(None, model, **audience)
    caution = (
        ""
        if offers.find_pool(pool).served_model
        else f"\nIt will sell whatever its first worker serves. To prevent that: set-pool {pool} --served-model NAME"
    )
    report(
        as_json,
        {"model": model.name, "pool": pool, "created": is_new},
        f"{'Added' if is_new else 'Updated'} {model.name} on the pool {pool}: "
        f"{format_usd(model.input_price_nanos)} in and {format_usd(model.output_price_nanos)} out "
        f"for a million tokens.{caution}",
    )


@app.command()
def list_models(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show each model's pools, and its prices for a million tokens."""
    startup.open_database()
    from draftline.api.offers import OfferOut
    from draftline.fleet import overview

    models = overview.of_models(overview.models())
    rows = [
        {
            "model": model.name,
            "pools": ", ".join(map(str, model.pools.all())),
            "input": format_usd(model.price.input_nanos),
            "cached": format_usd(model.price.cached_input_nanos),
            "output": format_usd(model.price.output_nanos),
            "context": f"{model.context_length:,}",
            "switched": "on" if model.enabled else "off",
            "aliases": ", ".join(model.alias_names),
            "life": overview.life_in_words(model),
        }
        for model in models
    ]
    text = table(rows) or "There are no models. Offer one with add-model."
    report(as_json, {"models": OfferOut(models, many=True).data}, text)


@app.command()
def remove_model(
    name: str,
    pool: Annotated[str | None, typer.Option(help="Only take this pool off the model.")] = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Stop offering a model from one pool, or at all."""
    startup.open_database()
    from draftline.fleet import offers

    model = offers.find_model(name)
    if pool is None:
        offers.remove_model(model, None)
        report(as_json, {"removed": model.name}, f"Removed the model {model}.")
        return
    offers.take_pool_off(model, offers.find_pool(pool), None)
    left = sorted(map(str, model.pools.all()))
    rest = f"It still has {', '.join(left)}." if left else "It has no pool now, so requests for it will fail."
    report(as_json, {"model": model.name, "pools": left}, f"Took the pool {pool} off {model}. {rest}")
