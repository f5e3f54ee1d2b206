"""Tiers, and the rate limits in force for an organisation: its tier's, except where staff have set its own."""

from dataclasses import dataclass
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import F, QuerySet

from draftline.accounts import audit_log, rates
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation, Tier
from draftline.accounts.rates import Rates
from draftline.core import rows
from draftline.core.errors import DraftlineError, not_found
from draftline.core.staff_actions import Action, Field, Kind, requiring
from draftline.core.text import one_line
from draftline_billing.ledger import purchases
from draftline_billing.money import format_usd


@dataclass(frozen=True, slots=True)
class TierUpgrade:
    name: str
    to_pay_nanos: int
    rates: Rates  # that would then be in force


@dataclass(frozen=True, slots=True)
class TierSummary:
    tier: Tier | None
    is_pinned: bool
    rates: Rates
    paid_nanos: int
    next_tier: TierUpgrade | None  # the nearest that paying would reach and that would raise a limit


def of(organisation: Organisation) -> Tier | None:
    """An organisation's tier: the one that it is pinned to, or else the highest that it has paid for."""
    joined = "accounts_organisation o JOIN billing_wallet wallet ON wallet.id = o.wallet_id"
    its_id = f"SELECT {id_sql('o', 'wallet')} FROM {joined} WHERE o.id = %s"
    query = f"SELECT * FROM accounts_tier WHERE id = ({its_id})"
    return next(iter(Tier.objects.raw(query, [organisation.pk])), None)


def id_sql(organisation: str, wallet: str) -> str:
    """SQL for the id of the tier of an organisation. It and its wallet have these names in a query."""
    paid_for = f"from_paid_nanos <= {purchases.paid_nanos_sql(wallet)}"
    highest = f"SELECT id FROM accounts_tier WHERE {paid_for} ORDER BY from_paid_nanos DESC LIMIT 1"
    return f"COALESCE({organisation}.pinned_tier_id, ({highest}))"


def in_order() -> QuerySet[Tier]:
    return Tier.objects.order_by(F("from_paid_nanos").asc(nulls_last=True), "name")


def named(name: str) -> Tier | None:
    return Tier.objects.filter(name__iexact=_clean_name(name)).first()


def find(name: str) -> Tier:
    if tier := named(name):
        return tier
    names = ", ".join(tier.name for tier in in_order())
    remedy = f"The tiers are {names}." if names else "Make one with `draftline admin set-tier`."
    raise not_found(f"There is no tier {name!r}. {remedy}", param="tier")


@transaction.atomic
def save(tier: Tier, actor: Actor, **changes: Any) -> None:
    """Create or change a tier. A field that is left out stays as it is."""
    is_new = tier.pk is None
    if not is_new:
        rows.lock(tier)
    fields = {each.name: getattr(tier, each.name) for each in _TIER} | changes
    fields["name"] = _clean_name(fields["name"])
    rates.check(fields)
    others = Tier.objects.exclude(pk=tier.pk)
    if others.filter(name__iexact=fields["name"]).exists():
        raise DraftlineError(f"The tier {fields['name']!r} already exists. Choose another name.", param="name")
    if (nanos := fields["from_paid_nanos"]) is not None and (rival := others.filter(from_paid_nanos=nanos).first()):
        message = f"The tier {rival.name!r} already starts at {format_usd(nanos)}. Choose another amount."
        raise DraftlineError(message, param="from_paid")
    if not is_new and all(getattr(tier, name) == value for name, value in fields.items()):
        return
    vars(tier).update(fields)
    try:
        tier.save()
    except IntegrityError:
        raise DraftlineError("Another tier has just taken that name or that amount. Choose another.") from None
    audit_log.record(actor, "tier.created" if is_new else "tier.changed", None, tier=tier.pk, **fields)


@transaction.atomic
def delete(tier: Tier, actor: Actor) -> None:
    """Delete a tier. Organisations that were pinned to it go to the tier that they have paid for."""
    unpinned = list(tier.pinned_organisations.values_list("slug", flat=True))
    audit_log.record(actor, "tier.deleted", None, tier=tier.pk, name=tier.name, unpinned=unpinned)
    tier.delete()


def overrides(organisation: Organisation) -> dict[str, int]:
    return {name: limit for name in Rates._fields if (limit := getattr(organisation, name)) is not None}


def summary_for(organisation: Organisation) -> TierSummary:
    tier, paid_nanos = of(organisation), purchases.paid_nanos(organisation.wallet_id)
    is_pinned, rates = organisation.pinned_tier_id is not None, _on_tier(organisation, tier)
    return TierSummary(
        tier, is_pinned, rates, paid_nanos, None if is_pinned else _next_tier(organisation, rates, paid_nanos)
    )


def _clean_name(name: str) -> str:
    return one_line(name, what="tier's name", max_length=50)


def _next_tier(organisation: Organisation, now: Rates, paid_nanos: int) -> TierUpgrade | None:
    for tier in in_order():
        to_pay_nanos, rates = (tier.from_paid_nanos or 0) - paid_nanos, _on_tier(organisation, tier)
        if to_pay_nanos > 0 and rates.exceed(now):
            return TierUpgrade(tier.name, to_pay_nanos, rates)
    return None


def _on_tier(organisation: Organisation, tier: Tier | None) -> Rates:
    return (tier.rates if tier else Rates())._replace(**overrides(organisation))


RATE_FIELDS = (
    Field("requests_per_minute", Kind.WHOLE, "Requests a minute", "0 means no limit.", flag="--rpm"),
    Field("tokens_per_minute", Kind.WHOLE, "Tokens a minute", "0 means no limit.", flag="--tpm"),
    Field("concurrent_requests", Kind.WHOLE, "Requests at once", "0 means no limit.", flag="--concurrency"),
)


_TIER = (
    Field("name", Kind.TEXT, "Name"),
    *RATE_FIELDS,
    Field(
        "from_paid_nanos",
        Kind.USD,
        "From paid (USD)",
        "Organisations that have paid this much reach it. Empty: only staff assign it.",
        clearable=True,
        clear_flag="--by-hand",
    ),
)


CHANGE_TIER = Action("TierChanges", "accounts.change_tier", save, _TIER)


ADD_TIER = Action("NewTier", "accounts.add_tier", CHANGE_TIER.rule, requiring(_TIER, "name"))
