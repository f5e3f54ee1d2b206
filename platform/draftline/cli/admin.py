"""`draftline admin`: thin callers of the functions that the pages and the API also use."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from draftline.accounts.actions import ADD_CAMPAIGN, GRANT, REFUND, REVOKE
from draftline.cli.actions import Given, options_of
from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline_billing.money import format_usd, parse_usd, to_usd

app = typer.Typer(help="Manage organisations, credit, models, pools and workers.", no_args_is_help=True)

Org = Annotated[str, typer.Argument(metavar="ORG", help="Its slug, its name or a member's address.")]
Credit = Annotated[str, typer.Option("--credit", metavar="USD", help="An amount of credit.")]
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
@options_of(ADD_CAMPAIGN.without("code"))
def create_promo(
    given: Given,
    code: Annotated[str, typer.Argument(help="The shared code, or what each code of a batch begins with.")],
    expires_in_days: Days = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Create a campaign, which each organisation and each person can redeem once."""
    if "ends_at" in given and expires_in_days:
        raise DraftlineError("Give --ends-at or --expires-in-days, not both.")
    campaign = ADD_CAMPAIGN.run(None, code, **{"ends_at": _after(expires_in_days), **given})
    nanos = campaign.amount_nanos
    codes = list(campaign.codes.order_by("pk").values_list("code", flat=True))
    facts = {"credit": to_usd(nanos), "max_redemptions": campaign.max_redemptions, "campaign": campaign.pk}
    if campaign.single_use:
        report(as_json, {"codes": codes, **facts}, "\n".join(codes))
    else:
        report(as_json, {"code": codes[0], **facts}, f"Created {codes[0]}, which gives {format_usd(nanos)}.")


@app.command()
def switch_promo(
    code: str,
    enabled: Annotated[bool, typer.Option("--on/--off")],
    whole_campaign: Annotated[bool, typer.Option("--campaign", help="The code's whole campaign.")] = False,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Switch a promo code, or its campaign, on or off."""
    startup.open_database()
    from draftline.accounts import campaigns
    from draftline_billing import promos

    promo = promos.find(code)
    target = promo.campaign if whole_campaign else promo
    campaigns.switch(target, None, enabled=enabled)
    report(
        as_json,
        {"code": promo.code, "enabled": promo.enabled, "campaign_enabled": promo.campaign.enabled},
        f"The {'campaign' if whole_campaign else 'code'} {target} is switched {'on' if enabled else 'off'}.",
    )


@app.command()
def list_campaigns(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Show for each campaign: redeemed, spent, went on to pay."""
    startup.open_database()
    from draftline_billing import campaign_results
    from draftline_billing.models import Campaign

    names = dict(Campaign.objects.order_by("pk").values_list("pk", "name"))
    rows, lines = [], []
    for pk, results in campaign_results.of(names.keys()).items():
        redeemed, spent_nanos, paid = results.redeemed, results.spent_nanos, results.went_on_to_pay
        rows.append(
            {"id": pk, "name": names[pk], "redeemed": redeemed, "spent": to_usd(spent_nanos), "went_on_to_pay": paid}
        )
        lines.append(f"{names[pk]}: {redeemed:,} redeemed, {format_usd(spent_nanos)} spent, {paid:,} went on to pay")
    report(as_json, {"campaigns": rows}, "\n".join(lines) or "There are no campaigns. Make one with create-promo.")


@app.command()
@options_of(GRANT.only("amount_nanos"))
def grant(
    given: Given,
    org: Org,
    reason: Annotated[str, typer.Option(help="Shown to the organisation.")] = "Granted by an admin",
    expires_in_days: Days = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Give an organisation credit."""
    from draftline.accounts import organisations
    from draftline_billing import wallets

    organisation, nanos = organisations.find(org), given["amount_nanos"]
    granted = GRANT.run(None, organisation, **given, reason=reason, expires_at=_after(expires_in_days))
    balance_nanos = wallets.read(organisation.wallet_id).balance_nanos
    report(
        as_json,
        {"org": organisation.slug, "grant": granted.pk, "credit": to_usd(nanos), "balance": to_usd(balance_nanos)},
        f"Gave {organisation.slug} {format_usd(nanos)}. Its balance is {format_usd(balance_nanos)}.",
    )


@app.command()
@options_of(REVOKE)
def revoke_grant(
    given: Given,
    grant_id: Annotated[int, typer.Argument(metavar="GRANT", help="The grant's id.")],
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Take back what is left of a grant."""
    from draftline.accounts import credit as credits
    from draftline_billing import wallets

    revoked = credits.find_grant(grant_id)
    REVOKE.run(None, revoked, **given)
    balance_nanos = wallets.read(revoked.wallet_id).balance_nanos
    report(
        as_json,
        {"grant": revoked.pk, "balance": to_usd(balance_nanos)},
        f"Revoked grant {revoked.pk}. The organisation's balance is {format_usd(balance_nanos)}.",
    )


@app.command()
@options_of(REFUND)
def refund(
    given: Given,
    org: Org,
    request: Annotated[str, typer.Argument(help="A response's id, or its x-request-id.")],
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Give an organisation back what one of its requests cost."""
    from draftline.accounts import credit as credits
    from draftline.accounts import organisations

    receipt = credits.find_receipt(organisations.find(org), request)
    grants = REFUND.run(None, receipt, **given)
    report(
        as_json,
        {"request": receipt.request_id, "refunded": to_usd(receipt.cost_nanos), "grants": [each.pk for each in grants]},
        f"Refunded {format_usd(receipt.cost_nanos)} to {receipt.organisation.slug}.",
    )


@app.command()
def create_admin(email: str, data_dir: DataDir = None, as_json: Json = False) -> None:
    """Make an admin, and print a link to choose a password. For an existing account, its old password ends."""
    startup.open_database()
    from draftline.accounts import admins
    from draftline.core import links

    user = admins.appoint(email)
    link = links.absolute(admins.set_password_path(user))
    report(as_json, {"email": user.email, "link": link}, f"{user.email} is an admin. Choose a password at:\n{link}")


def _after(days: int | None) -> datetime | None:
    return datetime.now(UTC) + timedelta(days=days) if days else None
