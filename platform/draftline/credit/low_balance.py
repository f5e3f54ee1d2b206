"""A notice each time that a balance falls below its organisation's threshold."""

from django.db import transaction
from django.db.models import Exists, F, OuterRef

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.core import links
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import LowBalanceWatch
from draftline_billing.models import LedgerEntry
from draftline_billing.money import format_usd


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


def sweep() -> None:
    unseen = LedgerEntry.objects.filter(wallet=OuterRef("organisation__wallet"), pk__gt=OuterRef("seen_entry_id"))
    for watch in LowBalanceWatch.objects.filter(Exists(unseen)).select_related("organisation"):
        _look_at(watch)


def _look_at(watch: LowBalanceWatch) -> None:
    """The ledger shows a top-up and the next fall even when both came between two sweeps. The balance would not."""
    unseen = LedgerEntry.objects.filter(wallet=watch.organisation.wallet_id, pk__gt=watch.seen_entry_id)
    newest = unseen.latest("pk")
    falls = unseen.alias(balance_before_nanos=F("balance_after_nanos") - F("amount_nanos")).filter(
        pk__lte=newest.pk,
        balance_before_nanos__gte=watch.threshold_nanos,
        balance_after_nanos__lt=watch.threshold_nanos,
    )
    fall = falls.order_by("pk").last()
    as_read = LowBalanceWatch.objects.filter(
        pk=watch.pk, threshold_nanos=watch.threshold_nanos, seen_entry_id=watch.seen_entry_id
    )
    with transaction.atomic():
        if as_read.update(seen_entry_id=newest.pk) and fall:
            _tell(watch, fall, newest.balance_after_nanos)


def _tell(watch: LowBalanceWatch, fall: LedgerEntry, balance_nanos: int) -> None:
    threshold = format_usd(watch.threshold_nanos)
    notices.queue(
        watch.organisation,
        key=f"low-balance:{fall.pk}",
        subject=f"Your balance fell below {threshold}",
        body=(
            f"The balance of {watch.organisation.name} fell below {threshold} on {utc_time(fall.created_at)}. "
            f"It is now {format_usd(balance_nanos)}. Requests are refused once it cannot pay for them.\n\n"
            f"Add credit: {links.absolute('/credits/')}\nChange the threshold: {links.absolute('/limits/')}\n"
        ),
    )
