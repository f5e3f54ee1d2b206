"""`draftline admin`'s commands for who may use a model, its retirement, its scheduled prices and its aliases."""

from typing import Annotated

import typer

from draftline.cli.actions import Given, options_of
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.cli.tables import table
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.fleet.actions import CHANGE_MODEL, SCHEDULE_PRICES, SET_ALIAS
from draftline_billing.money import format_usd

app = typer.Typer()


@app.command()
@options_of(CHANGE_MODEL.without("name", "pools"))
def set_model(
    given: Given,
    name: str,
    keep: Annotated[bool, typer.Option("--keep", help="Call off its retirement.")] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Change a model's terms, make it private or public, or retire it. What is left out stays as it is."""
    from draftline.api.offers import OfferOut
    from draftline.fleet import offers, overview

    kept = {"retires_at": None, "successor": None} if keep else {}
    if kept.keys() & given.keys():
        raise DraftlineError("Give --retire-at and --successor, or --keep, but not both.")
    CHANGE_MODEL.run(None, model := offers.find_model(name), **given, **kept)
    [model] = overview.of_models(overview.models().filter(pk=model.pk))
    report(as_json, OfferOut(model).data, f"{model}: {overview.life_in_words(model)}.")


@app.command()
@options_of(SCHEDULE_PRICES)
def schedule_price(given: Given, name: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Change a model's prices from a moment to come. One that is left out stays. A rise is mailed to its users."""
    from draftline.api.model_life import PriceChangeOut
    from draftline.fleet import offers

    change = SCHEDULE_PRICES.run(None, offers.find_model(name), **given)
    text = f"Scheduled the change {change.pk}, for {change.starts_at:%Y-%m-%d %H:%M} UTC."
    report(as_json, PriceChangeOut(change).data, text)


@app.command()
def list_prices(name: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show a model's prices, past and scheduled."""
    startup.open_database()
    from draftline.api.model_life import PriceChangeOut
    from draftline.fleet import offers

    changes = list(offers.find_model(name).price_changes.order_by("starts_at"))
    rows = [
        {
            "id": change.pk,
            "from (UTC)": f"{change.starts_at:%Y-%m-%d %H:%M}",
            "input": format_usd(change.price.input_nanos),
            "cached": format_usd(change.price.cached_input_nanos),
            "output": format_usd(change.price.output_nanos),
        }
        for change in changes
    ]
    report(as_json, {"prices": PriceChangeOut(changes, many=True).data}, table(rows))


@app.command()
def cancel_price(
    name: str,
    change_id: Annotated[int, typer.Argument(metavar="ID", help="As list-prices shows it.")],
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Cancel a scheduled change of prices."""
    startup.open_database()
    from draftline.fleet import offers, price_changes

    price_changes.cancel(price_changes.find(offers.find_model(name), change_id), None)
    report(as_json, {"cancelled": change_id}, f"Cancelled the change {change_id}.")


@app.command()
def set_alias(name: str, target: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Let NAME stand for TARGET, which is a model or another alias."""
    startup.open_database()
    alias = SET_ALIAS.run(None, name=name, target=target)
    report(as_json, {"name": alias.name, "target": str(alias.target)}, f"{alias} now stands for {alias.target}.")


@app.command()
def remove_alias(name: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Remove an alias. Requests that name it get 404."""
    startup.open_database()
    from draftline.fleet import aliases

    aliases.remove(aliases.find(name), None)
    report(as_json, {"removed": name}, f"Removed the alias {name}.")
