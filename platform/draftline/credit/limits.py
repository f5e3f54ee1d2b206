"""An organisation's monthly cap, over all of its keys, and its low-balance threshold."""

from django.db import transaction

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.outbox.models import LowBalanceWatch
from draftline_billing.ledger import budgets
from draftline_billing.ledger.budgets import Spending
from draftline_billing.models import WHOLE_WALLET, Budget, LedgerEntry


def cap_of(organisation: Organisation) -> Spending:
    return budgets.spending_of(organisation.wallet_id, WHOLE_WALLET)


@transaction.atomic
def set_cap(organisation: Organisation, cap_nanos: int | None, actor: Actor) -> None:
    """Set the cap, or with None remove it."""
    old = cap_of(organisation).budget
    if cap_nanos != (old.limit_nanos if old else None):
        budgets.set_budget(organisation.wallet_id, WHOLE_WALLET, Budget.Period.MONTHLY, cap_nanos)
        audit_log.record(actor, "organisation.cap_set", organisation, cap_nanos=cap_nanos)


def threshold_of(organisation: Organisation) -> int | None:
    return LowBalanceWatch.objects.filter(organisation=organisation).values_list("threshold_nanos", flat=True).first()


@transaction.atomic
def set_threshold(organisation: Organisation, threshold_nanos: int | None, actor: Actor) -> None:
    """Set the threshold, or with None remove it. Only falls from now on count."""
    if threshold_nanos == threshold_of(organisation):
        return
    if threshold_nanos is None:
        LowBalanceWatch.objects.filter(organisation=organisation).delete()
    else:
        newest = LedgerEntry.objects.filter(wallet=organisation.wallet_id).order_by("pk").last()
        watched = {"threshold_nanos": threshold_nanos, "seen_entry_id": newest.pk if newest else 0}
        LowBalanceWatch.objects.update_or_create(organisation=organisation, defaults=watched)
    audit_log.record(actor, "organisation.threshold_set", organisation, threshold_nanos=threshold_nanos)
