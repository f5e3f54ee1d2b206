"""Making a campaign, with one shared code or a batch of single-use ones."""

from typing import Any

from django.db import IntegrityError, transaction

from draftline_billing.database import database_now
from draftline_billing.errors import BillingError
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.money import MAX_AMOUNT_USD, NANOS_PER_USD
from draftline_billing.promos import promo_codes

MAX_BATCH = 10_000
MAX_CREDIT_DAYS = 36_500
MAX_REDEMPTIONS = 2**31 - 1  # what the column holds on PostgreSQL
MAX_PREFIX_LENGTH = 64 - len("-") - promo_codes.RANDOM_CHARACTERS


def create(typed: str, *, name: str = "", batch: int | None = None, **terms: Any) -> Campaign:
    """Create a campaign. `terms` are fields of `Campaign`.

    `typed` is the shared code or, for a `batch` of that many single-use codes, what each begins with.
    """
    code = promo_codes.well_formed(typed)
    if code is None:
        raise BillingError("invalid_promo", "A promo code is 1 to 64 letters, digits, dashes or underscores.")
    campaign = Campaign(name=name or code, single_use=batch is not None, **terms)
    _check(campaign)
    codes = {code} if batch is None else _batch_of(code, batch)
    try:
        with transaction.atomic():
            campaign.save()
            PromoCode.objects.bulk_create(PromoCode(campaign=campaign, code=each) for each in sorted(codes))
    except IntegrityError:
        raise BillingError("promo_exists", f"The promo code {code} already exists. Choose another.") from None
    return campaign


def _check(campaign: Campaign) -> None:
    if not 0 < campaign.amount_nanos <= MAX_AMOUNT_USD * NANOS_PER_USD:
        raise BillingError("invalid_amount", f"A campaign must give more than zero and at most ${MAX_AMOUNT_USD:,}.")
    _check_count(campaign.max_redemptions, MAX_REDEMPTIONS, "The number of redemptions")
    _check_count(campaign.max_per_network, MAX_REDEMPTIONS, "The cap for each network")
    _check_count(campaign.max_per_domain, MAX_REDEMPTIONS, "The cap for each domain")
    _check_count(campaign.credit_days, MAX_CREDIT_DAYS, "The number of days that the credit lasts")
    if campaign.ends_at is not None and campaign.ends_at <= database_now():
        raise BillingError("invalid_window", "That end has already passed. Choose a later one, or none.")
    if campaign.starts_at is not None and campaign.ends_at is not None and campaign.ends_at <= campaign.starts_at:
        raise BillingError("invalid_window", "A campaign must end after it starts.")


def _check_count(count: int | None, most: int, what: str) -> None:
    if count is not None and not 1 <= count <= most:
        raise BillingError("invalid_terms", f"{what} must be from 1 to {most:,}.")


def _batch_of(prefix: str, count: int) -> set[str]:
    _check_count(count, MAX_BATCH, "The number of codes in a batch")
    if len(prefix) > MAX_PREFIX_LENGTH:
        raise BillingError(
            "invalid_promo", f"The codes of a batch can begin with at most {MAX_PREFIX_LENGTH} characters."
        )
    codes: set[str] = set()
    while len(codes) < count:
        codes.add(promo_codes.random_code(prefix))
    return codes
