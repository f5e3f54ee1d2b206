"""`draftline admin`'s commands for promo campaigns."""

from typing import Annotated

import typer

from draftline.core.commands import Given, Result, command
from draftline.core.errors import DraftlineError
from draftline.credit.commands import Days, days_from_now
from draftline.promos import campaigns
from draftline.promos.campaigns import ADD_CAMPAIGN
from draftline_billing.models import Campaign
from draftline_billing.money import format_usd, to_usd
from draftline_billing.promos import outcomes, promo_codes

app = typer.Typer()


@command(app, ADD_CAMPAIGN.without("code"))
def create_promo(
    given: Given,
    code: Annotated[str, typer.Argument(help="The shared code, or what each code of a batch begins with.")],
    expires_in_days: Days = None,
) -> Result:
    """Create a campaign, which each organisation and each person can redeem once."""
    if "ends_at" in given and expires_in_days:
        raise DraftlineError("Give --ends-at or --expires-in-days, not both.")
    campaign = ADD_CAMPAIGN.run(None, code, **{"ends_at": days_from_now(expires_in_days), **given})
    nanos = campaign.amount_nanos
    codes = list(campaign.codes.order_by("pk").values_list("code", flat=True))
    facts = {"credit": to_usd(nanos), "max_redemptions": campaign.max_redemptions, "campaign": campaign.pk}
    if campaign.single_use:
        return Result({"codes": codes, **facts}, "\n".join(codes))
    return Result({"code": codes[0], **facts}, f"Created {codes[0]}, which gives {format_usd(nanos)}.")


@command(app)
def switch_promo(
    code: str,
    enabled: Annotated[bool, typer.Option("--on/--off")],
    whole_campaign: Annotated[bool, typer.Option("--campaign", help="The code's whole campaign.")] = False,
) -> Result:
    """Switch a promo code, or its campaign, on or off."""
    promo = promo_codes.find(code)
    target = promo.campaign if whole_campaign else promo
    campaigns.switch(target, None, enabled=enabled)
    return Result(
        {"code": promo.code, "enabled": promo.enabled, "campaign_enabled": promo.campaign.enabled},
        f"The {'campaign' if whole_campaign else 'code'} {target} is switched {'on' if enabled else 'off'}.",
    )


@command(app)
def list_campaigns() -> Result:
    """Show for each campaign: redeemed, spent, went on to pay."""
    names = dict(Campaign.objects.order_by("pk").values_list("pk", "name"))
    rows, lines = [], []
    for pk, results in outcomes.by_campaign(names.keys()).items():
        redeemed, spent_nanos, paid = results.redeemed, results.spent_nanos, results.went_on_to_pay
        rows.append(
            {"id": pk, "name": names[pk], "redeemed": redeemed, "spent": to_usd(spent_nanos), "went_on_to_pay": paid}
        )
        lines.append(f"{names[pk]}: {redeemed:,} redeemed, {format_usd(spent_nanos)} spent, {paid:,} went on to pay")
    return Result({"campaigns": rows}, "\n".join(lines) or "There are no campaigns. Make one with create-promo.")
