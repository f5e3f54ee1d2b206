"""Running campaigns as staff: billing's rules, with who did it written to the audit log."""

from functools import partial
from typing import Any

from django.conf import settings
from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.core.staff_actions import Action, Field, Kind
from draftline.core.text import one_line
from draftline.credit.adjustments import Amount
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.payments import stripe_api
from draftline_billing.promos import campaigns


@transaction.atomic
def create(code: str, actor: Actor, *, name: str = "", batch: int | None = None, **terms: Any) -> Campaign:
    name = one_line(name, what="campaign's name", max_length=100) if name else ""
    if terms.get("needs_card") and not stripe_api.is_on():
        raise DraftlineError("Nobody could save a card, as payments are off on this site.", param="needs_card")
    if terms.get("needs_github") and "github" not in settings.SOCIALACCOUNT_PROVIDERS:
        raise DraftlineError("Nobody could connect GitHub, as it is not set up on this site.", param="needs_github")
    campaign = campaigns.create(code, name=name, batch=batch, **terms)
    # A batch's codes are as good as money, so the log says only how many there are.
    codes = {"batch": batch} if batch else {"code": campaign.codes.get().code}
    audit_log.record(actor, "promo.created", None, campaign=campaign.pk, nanos=campaign.amount_nanos, **codes)
    return campaign


@transaction.atomic
def switch(target: Campaign | PromoCode, actor: Actor, *, enabled: bool) -> None:
    """Switch a campaign, or one code, on or off. Credit that was already redeemed stays."""
    if type(target).objects.filter(pk=target.pk).exclude(enabled=enabled).update(enabled=enabled):
        which = (
            {"campaign": target.pk}
            if isinstance(target, Campaign)
            else {"campaign": target.campaign_id, "code_id": target.pk}
        )
        audit_log.record(actor, "promo.switched_on" if enabled else "promo.switched_off", None, **which)
    target.enabled = enabled


_Count = partial(Field, clearable=True, least=1)


ADD_CAMPAIGN = Action(
    "NewCampaign",
    "billing.add_campaign",
    create,
    (
        Field("code", Kind.TEXT, "Code", "The shared code, or what each code of a batch begins with.", required=True),
        Field("name", Kind.TEXT, "Name", "For staff. Empty: the code.", clearable=True),
        Amount("What each organisation gets."),
        _Count("batch", Kind.WHOLE, "Single-use codes", "How many to make. Empty: one shared code.", most=10_000),
        _Count("max_redemptions", Kind.WHOLE, "Max redemptions", "Empty: no limit."),
        Field("starts_at", Kind.FIRST_DAY, "Redeemable from", "In UTC. Empty: from now.", clearable=True),
        Field("ends_at", Kind.LAST_DAY, "Redeemable until", "In UTC. Empty: with no end.", clearable=True),
        _Count("credit_days", Kind.WHOLE, "Credit lasts (days)", "From its redemption. Empty: for ever.", most=36_500),
        Field("new_organisations_only", Kind.SWITCH, "New organisations only", "Those that have never had credit."),
        _Count("max_per_network", Kind.WHOLE, "Most for each network", "An IPv4 /24 or an IPv6 /48, such as a campus."),
        _Count("max_per_domain", Kind.WHOLE, "Most for each mail domain", "Gmail and the like are not counted."),
        Field("needs_card", Kind.SWITCH, "Needs a saved card", "Each card redeems it once."),
        Field("needs_github", Kind.SWITCH, "Needs GitHub", "Each GitHub account redeems it once."),
    ),
)
