"""`draftline admin`: thin callers of the functions that the pages and the API also use."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from draftline import startup
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline_billing.money import format_usd, parse_usd, to_usd

app = typer.Typer(help="Manage organisations, credit, models and workers.", no_args_is_help=True)

_MAX_INTEGER = 2**31 - 1
Org = Annotated[str, typer.Argument(metavar="ORG", help="Its slug, its name or a member's address.")]
Credit = Annotated[str, typer.Option("--credit", metavar="USD", help="An amount of credit.")]
PoolName = Annotated[str, typer.Option("--pool", help="The pool, which is created if it is new.")]
Limit = Annotated[int | None, typer.Option(min=0, max=_MAX_INTEGER, help="0 means no limit.")]
Price = Annotated[str, typer.Option(metavar="USD", help="For a million tokens.")]
Days = Annotated[int | None, typer.Option(min=1, max=36_500, help="Days until it expires.", show_default="never")]


@app.command()
def create_org(name: str, credit: Credit = "0", data_dir: DataDir = None, as_json: Json = False) -> None:
    """Create an organisation and its first API key."""
    nanos = parse_usd(credit, allow_zero=True)
    startup.open_database()
    from django.db import transaction

    from draftline.accounts import credit as credits
    from draftline.accounts import keys, organisations

    with transaction.atomic():
        organisation = organisations.create(name)
        _, secret = keys.create(organisation, "First key", None)
        if nanos:
            credits.grant(organisation, nanos, None, reason="Opening credit")
    report(
        as_json,
        {"org": organisation.slug, "api_key": secret, "balance": to_usd(nanos)},
        f"Created {organisation.slug} with {format_usd(nanos)}. Its API key is shown this once:\n{secret}",
    )


@app.command()
def create_promo(
    code: str,
    credit: Credit,
    max_redemptions: Annotated[int | None, typer.Option(min=1, max=_MAX_INTEGER, show_default="no limit")] = None,
    expires_in_days: Days = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Create a promo code, which each organisation can redeem once."""
    nanos = parse_usd(credit)
    startup.open_database()
    from draftline.accounts import credit as credits

    promo = credits.create_promo(code, nanos, None, max_redemptions=max_redemptions, ends_at=_after(expires_in_days))
    report(
        as_json,
        {"code": promo.code, "credit": to_usd(nanos), "max_redemptions": max_redemptions},
        f"Created {promo.code}, which gives {format_usd(nanos)}.",
    )


@app.command()
def grant(
    org: Org,
    credit: Credit,
    reason: Annotated[str, typer.Option(help="Shown to the organisation.")] = "Granted by an admin",
    expires_in_days: Days = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Give an organisation credit."""
    nanos = parse_usd(credit)
    startup.open_database()
    from draftline.accounts import credit as credits
    from draftline.accounts import organisations
    from draftline_billing import wallets

    organisation = organisations.find(org)
    granted = credits.grant(organisation, nanos, None, reason=reason, expires_at=_after(expires_in_days))
    balance_nanos = wallets.read(organisation.wallet_id).balance_nanos
    report(
        as_json,
        {"org": organisation.slug, "grant": granted.pk, "credit": to_usd(nanos), "balance": to_usd(balance_nanos)},
        f"Gave {organisation.slug} {format_usd(nanos)}. Its balance is {format_usd(balance_nanos)}.",
    )


@app.command()
def set_limits(
    org: Org,
    rpm: Limit = None,
    tpm: Limit = None,
    concurrency: Limit = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Set requests a minute, tokens a minute and requests at once. A limit that is left out stays as it is."""
    startup.open_database()
    from draftline.accounts import organisations

    organisation = organisations.find(org)
    given = {"requests_per_minute": rpm, "tokens_per_minute": tpm, "concurrent_requests": concurrency}
    if changes := {name: limit for name, limit in given.items() if limit is not None}:
        organisations.set_limits(organisation, None, **changes)
    limits = dict(zip(("rpm", "tpm", "concurrency"), (getattr(organisation, name) for name in given), strict=True))
    listed = ", ".join(f"{name} {limit or 'unlimited'}" for name, limit in limits.items())
    report(as_json, {"org": organisation.slug, **limits}, f"Limits of {organisation.slug}: {listed}.")


@app.command()
def add_model(
    name: str,
    pool: PoolName,
    input_price: Price,
    output_price: Price,
    context_length: Annotated[int, typer.Option(min=2, max=_MAX_INTEGER, help="In tokens.")],
    cached_input_price: Annotated[
        str | None,
        typer.Option(
            metavar="USD", help="For a million tokens that a worker had cached.", show_default="the input price"
        ),
    ] = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Offer a model from a pool. For a model already on offer, set its terms and add the pool."""
    input_nanos, output_nanos = parse_usd(input_price, allow_zero=True), parse_usd(output_price, allow_zero=True)
    cached_nanos = None if cached_input_price is None else parse_usd(cached_input_price, allow_zero=True)
    startup.open_database()
    from draftline.fleet import offers

    model, is_new = offers.offer_model(
        name,
        pool,
        None,
        input_price_nanos=input_nanos,
        output_price_nanos=output_nanos,
        context_length=context_length,
        cached_input_price_nanos=cached_nanos,
    )
    report(
        as_json,
        {"model": model.name, "pool": pool, "created": is_new},
        f"{'Added' if is_new else 'Updated'} {model.name} on the pool {pool}: "
        f"{format_usd(input_nanos)} in and {format_usd(output_nanos)} out for a million tokens.",
    )


@app.command()
def add_worker(
    url: str, pool: PoolName, max_concurrency: Limit = 0, data_dir: DataDir = None, as_json: Json = False
) -> None:
    """Add a server that speaks the worker protocol to a pool."""
    startup.open_database()
    from draftline.fleet import offers, probe

    serves = probe.served_models(offers.clean_address(url))
    worker = offers.add_worker(url, pool, None, max_concurrency=max_concurrency or 0, serves=serves)
    found = f"It serves {', '.join(serves)}." if serves else "It does not answer yet, and requests to it will fail."
    report(
        as_json,
        {"url": worker.url, "pool": pool, "max_concurrency": worker.max_concurrency, "serves": list(serves)},
        f"Added {worker.url} to the pool {pool}. {found}",
    )


@app.command()
def create_admin(email: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Make an admin, and print a link to choose a password. For an existing account, its old password ends."""
    startup.open_database()
    from draftline import links
    from draftline.accounts import admins

    user = admins.appoint(email)
    link = links.absolute(admins.set_password_path(user))
    report(as_json, {"email": user.email, "link": link}, f"{user.email} is an admin. Choose a password at:\n{link}")


def _after(days: int | None) -> datetime | None:
    return datetime.now(UTC) + timedelta(days=days) if days else None
