"""How each campaign went: its redemptions, the credit that was spent, and who went on to pay."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from django.db.models import Exists, OuterRef

from draftline_billing.database import snapshot
from draftline_billing.ledger import purchases
from draftline_billing.models import Campaign, Grant, LedgerEntry, Redemption


@dataclass(slots=True)
class CampaignOutcome:
    redeemed: int = 0
    spent_nanos: int = 0  # on requests: not what expired, was revoked, paid a debt or was refunded
    went_on_to_pay: int = 0  # organisations that bought credit after they redeemed


def attach(campaigns: Iterable[Campaign]) -> list[Campaign]:
    """Give each campaign its `outcome`, as an annotation would."""
    by_id = {campaign.pk: campaign for campaign in campaigns}
    for pk, outcome in by_campaign(by_id.keys()).items():
        vars(by_id[pk])["outcome"] = outcome
    return list(by_id.values())


def by_campaign(campaign_ids: Collection[int]) -> dict[int, CampaignOutcome]:
    """Each campaign's outcome, in three queries however many there are."""
    results = {campaign_id: CampaignOutcome() for campaign_id in campaign_ids}
    redemptions = Redemption.objects.filter(campaign__in=campaign_ids)
    later_purchase = purchases.paid_grants().filter(
        wallet=OuterRef("wallet"), source=Grant.Source.PURCHASE, pk__gt=OuterRef("grant")
    )
    rows = redemptions.values_list("campaign", "grant", "grant__remaining_nanos", Exists(later_purchase))
    refunds = Grant.objects.filter(refund_of__in=redemptions.values("grant")).values_list(
        "pk", "refund_of", "amount_nanos", "remaining_nanos"
    )
    # Charges are nearly all of a ledger. So add up the other entries: charges took what those put in and is gone.
    others = LedgerEntry.objects.filter(wallet__in=redemptions.values("wallet")).exclude(kind=LedgerEntry.Kind.CHARGE)
    by_grant: dict[int, CampaignOutcome] = {}
    with snapshot():
        for campaign_id, grant_id, remaining_nanos, paid in rows.iterator():
            by_grant[grant_id] = result = results[campaign_id]
            result.redeemed += 1
            result.went_on_to_pay += paid
            result.spent_nanos -= remaining_nanos
        # A refund undoes a charge, and its credit is the campaign's to be spent again.
        for grant_id, refund_of, amount_nanos, remaining_nanos in refunds.iterator():
            by_grant[grant_id] = result = by_grant[refund_of]
            result.spent_nanos -= amount_nanos + remaining_nanos
        for shares in others.values_list("grant_shares", flat=True).iterator():
            for grant_id, nanos in shares:
                if grant_id in by_grant:
                    by_grant[grant_id].spent_nanos += nanos
    return results
