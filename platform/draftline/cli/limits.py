"""The `draftline admin` commands for rate limits and tiers."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from draftline.accounts.actions import CHANGE_TIER, SET_LIMITS
from draftline.accounts.rates import Rates
from draftline.cli.actions import Given, options_of
from draftline.cli.admin import Org
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.core import startup
from draftline_billing.money import format_usd, to_usd

if TYPE_CHECKING:
    from draftline.accounts.models import Tier

app = typer.Typer()

_OPTIONS = ("rpm", "tpm", "concurrency")  # in the order of `Rates`


@app.command()
@options_of(SET_LIMITS)
def set_limits(
    given: Given,
    org: Org,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the tier's limits, but for those given.")] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Give an organisation rate limits of its own, or pin it to a tier. What is left out stays as it is."""
    from draftline.accounts import organisations, rate_limits

    organisation = organisations.find(org)
    SET_LIMITS.run(None, organisation, **dict.fromkeys(Rates._fields if reset else ()) | given)
    standing, own = rate_limits.standing(organisation), rate_limits.overrides(organisation)
    overridden = [option for option, name in zip(_OPTIONS, Rates._fields, strict=True) if name in own]
    name = standing.tier.name if standing.tier else None
    facts = {"tier": name, "pinned": standing.is_pinned, "overridden": overridden}
    place = f"{'pinned to' if standing.is_pinned else 'on'} the tier {name}" if name else "on no tier"
    exceptions = f", with its own {', '.join(overridden)} (--reset drops those)" if overridden else ""
    report(
        as_json,
        {"org": organisation.slug, **_by_option(standing.rates), **facts},
        f"{organisation.slug} has {standing.rates}. It is {place}{exceptions}.",
    )


@app.command()
def list_tiers(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show each tier's limits, and what an organisation must have paid to reach it."""
    startup.open_database()
    from draftline.accounts import tiers

    listed = list(tiers.in_order())
    lines = "\n".join(map(_line, listed)) or "There are no tiers. Make one with set-tier."
    report(as_json, {"tiers": [_facts(tier) for tier in listed]}, lines)


@app.command()
@options_of(CHANGE_TIER.without("name"))
def set_tier(given: Given, name: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Create or change a tier. What is left out stays as it is, which for a new tier is no limit."""
    from draftline.accounts import tiers
    from draftline.accounts.models import Tier

    tier = tiers.named(name) or Tier(name=name)
    is_new = tier.pk is None
    CHANGE_TIER.run(None, tier, **given)
    report(as_json, {**_facts(tier), "created": is_new}, f"{'Created' if is_new else 'Updated'} {_line(tier)}.")


@app.command()
def delete_tier(name: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Delete a tier. Its organisations go to the highest other tier that they have paid for."""
    startup.open_database()
    from draftline.accounts import tiers

    tier = tiers.find(name)
    tiers.delete(tier, None)
    report(as_json, {"deleted": tier.name}, f"Deleted the tier {tier.name}.")


def _by_option(rates: Rates) -> dict[str, int]:
    return dict(zip(_OPTIONS, rates, strict=True))


def _facts(tier: "Tier") -> dict[str, Any]:
    nanos = tier.from_paid_nanos
    return {"name": tier.name, **_by_option(tier.rates), "from_paid": None if nanos is None else to_usd(nanos)}


def _line(tier: "Tier") -> str:
    nanos = tier.from_paid_nanos
    return f"{tier.name} ({'by hand' if nanos is None else f'from {format_usd(nanos)} paid'}): {tier.rates}"
