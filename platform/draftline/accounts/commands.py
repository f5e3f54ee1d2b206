"""`draftline admin`'s commands for rate limits and tiers."""

from typing import Annotated, Any

import typer

from draftline.accounts import organisations, tiers
from draftline.accounts.models import Tier
from draftline.accounts.organisations import SET_LIMITS
from draftline.accounts.rates import Rates
from draftline.accounts.tiers import CHANGE_TIER
from draftline.core.commands import Given, Result, command
from draftline_billing.money import format_usd, to_usd

app = typer.Typer()

Org = Annotated[str, typer.Argument(metavar="ORG", help="Its slug, its name or a member's address.")]


_OPTIONS = ("rpm", "tpm", "concurrency")  # in the order of `Rates`


@command(app, SET_LIMITS)
def set_limits(
    given: Given,
    org: Org,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the tier's limits, but for those given.")] = False,
) -> Result:
    """Give an organisation rate limits of its own, or pin it to a tier. What is left out stays as it is."""
    organisation = organisations.find(org)
    SET_LIMITS.run(None, organisation, **dict.fromkeys(Rates._fields if reset else ()) | given)
    summary, own = tiers.summary_for(organisation), tiers.overrides(organisation)
    overridden = [option for option, name in zip(_OPTIONS, Rates._fields, strict=True) if name in own]
    name = summary.tier.name if summary.tier else None
    facts = {"tier": name, "pinned": summary.is_pinned, "overridden": overridden}
    facts["never_queues"] = organisation.never_queues
    place = f"{'pinned to' if summary.is_pinned else 'on'} the tier {name}" if name else "on no tier"
    exceptions = f", with its own {', '.join(overridden)} (--reset drops those)" if overridden else ""
    queueing = " Its requests never queue." if organisation.never_queues else ""
    return Result(
        {"org": organisation.slug, **_by_option(summary.rates), **facts},
        f"{organisation.slug} has {summary.rates}. It is {place}{exceptions}.{queueing}",
    )


@command(app)
def list_tiers() -> Result:
    """Show each tier's limits, and what an organisation must have paid to reach it."""
    listed = list(tiers.in_order())
    lines = "\n".join(map(_line, listed)) or "There are no tiers. Make one with set-tier."
    return Result({"tiers": [_as_json(tier) for tier in listed]}, lines)


@command(app, CHANGE_TIER.without("name"))
def set_tier(given: Given, name: str) -> Result:
    """Create or change a tier. What is left out stays as it is, which for a new tier is no limit."""
    tier = tiers.named(name) or Tier(name=name)
    is_new = tier.pk is None
    CHANGE_TIER.run(None, tier, **given)
    return Result({**_as_json(tier), "created": is_new}, f"{'Created' if is_new else 'Updated'} {_line(tier)}.")


@command(app)
def delete_tier(name: str) -> Result:
    """Delete a tier. Its organisations go to the highest other tier that they have paid for."""
    tier = tiers.find(name)
    tiers.delete(tier, None)
    return Result({"deleted": tier.name}, f"Deleted the tier {tier.name}.")


def _by_option(rates: Rates) -> dict[str, int]:
    return dict(zip(_OPTIONS, rates, strict=True))


def _as_json(tier: Tier) -> dict[str, Any]:
    nanos = tier.from_paid_nanos
    return {"name": tier.name, **_by_option(tier.rates), "from_paid": None if nanos is None else to_usd(nanos)}


def _line(tier: Tier) -> str:
    nanos = tier.from_paid_nanos
    return f"{tier.name} ({'by hand' if nanos is None else f'from {format_usd(nanos)} paid'}): {tier.rates}"
