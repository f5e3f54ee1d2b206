"""Running campaigns as staff: billing's rules, with who did it written to the audit log."""

from typing import Any

from django.conf import settings
from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.core.text import one_line
from draftline_billing import campaigns
from draftline_billing.campaigns import Terms
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.payments import stripe_api


@transaction.atomic
def create(code: str, terms: Terms, actor: Actor, *, name: str = "", batch: int | None = None) -> Campaign:
    name = one_line(name, what="campaign's name", max_length=100) if name else ""
    if terms.needs_card and not stripe_api.is_on():
        raise DraftlineError("Nobody could save a card, as payments are off on this site.", param="needs_card")
    if terms.needs_github and "github" not in settings.SOCIALACCOUNT_PROVIDERS:
        raise DraftlineError("Nobody could connect GitHub, as it is not set up on this site.", param="needs_github")
    campaign = campaigns.create(code, terms, name=name, batch=batch)
    # A batch's codes are as good as money, so the log says only how many there are.
    codes = {"batch": batch} if batch else {"code": campaign.codes.get().code}
    audit_log.record(actor, "promo.created", None, campaign=campaign.pk, nanos=terms.amount_nanos, **codes)
    return campaign


def create_from_fields(code: str, actor: Actor, *, name: str = "", batch: int | None = None, **terms: Any) -> Campaign:
    return create(code, Terms(**terms), actor, name=name, batch=batch)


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
