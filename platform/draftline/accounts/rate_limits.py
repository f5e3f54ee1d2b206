"""The rate limits in force for an organisation: its tier's, except where staff have set its own."""

from dataclasses import dataclass

from draftline.accounts import tiers
from draftline.accounts.models import Organisation, Tier
from draftline.accounts.rates import Rates
from draftline_billing import purchases


@dataclass(frozen=True, slots=True)
class NextTier:
    name: str
    to_pay_nanos: int
    rates: Rates  # that would then be in force


@dataclass(frozen=True, slots=True)
class RateLimits:
    tier: Tier | None
    is_pinned: bool
    rates: Rates
    paid_nanos: int
    next_tier: NextTier | None  # the nearest that paying would reach and that would raise a limit


def in_force(organisation: Organisation) -> Rates:
    return _on_tier(organisation, tiers.of(organisation))


def overrides(organisation: Organisation) -> dict[str, int]:
    return {name: limit for name in Rates._fields if (limit := getattr(organisation, name)) is not None}


def standing(organisation: Organisation) -> RateLimits:
    tier, paid_nanos = tiers.of(organisation), purchases.paid_nanos(organisation.wallet_id)
    is_pinned, rates = organisation.pinned_tier_id is not None, _on_tier(organisation, tier)
    return RateLimits(tier, is_pinned, rates, paid_nanos, None if is_pinned else _next(organisation, rates, paid_nanos))


def _next(organisation: Organisation, now: Rates, paid_nanos: int) -> NextTier | None:
    for tier in tiers.in_order():
        to_pay_nanos, rates = (tier.from_paid_nanos or 0) - paid_nanos, _on_tier(organisation, tier)
        if to_pay_nanos > 0 and rates.exceed(now):
            return NextTier(tier.name, to_pay_nanos, rates)
    return None


def _on_tier(organisation: Organisation, tier: Tier | None) -> Rates:
    return (tier.rates if tier else Rates())._replace(**overrides(organisation))
