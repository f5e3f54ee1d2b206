"""Counting the time that a rented pool's workers are ready, and charging each hour of it once."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.db.models import F

from draftline.fleet.models import SILENT_AFTER, RentedHour, Worker
from draftline_billing.database import database_now
from draftline_billing.ledger import credit_lines
from draftline_billing.ledger.journal import open_journal
from draftline_billing.prices import MS_PER_HOUR

# This close to a month's end, the hour under way is charged as far as it has gone, so that it is on that month's bill.
MONTHS_LAST = timedelta(minutes=1)
HOURS_A_SWEEP = 1000


def count(worker: Worker, gap: timedelta, now: datetime, figures: Mapping[str, float]) -> None:
    """Count the time since a worker was last seen, if its pool is rented and it could take requests all that time."""
    pool, ms = worker.pool, gap // timedelta(milliseconds=1)
    was_ready = worker.state == Worker.State.READY and worker.enabled and not worker.is_down
    if not (pool.rent_nanos and was_ready) or (worker.secret_hash and gap > SILENT_AFTER):
        return
    slots = (worker.slots or pool.worker_concurrency) if "running" in figures else 0
    added = {
        "gpu_ms": F("gpu_ms") + ms * (worker.gpus or pool.gpus_per_worker),
        "slot_ms": F("slot_ms") + ms * slots,
        "busy_slot_ms": F("busy_slot_ms") + round(ms * min(slots, max(0, figures.get("running", 0)))),
    }
    whose = {"organisation_id": pool.dedicated_to_id, "pool": pool.name, "price_nanos": pool.rent_nanos}
    # An hour that has been charged stays as it is, and time that comes late for it gets a row of its own.
    while not RentedHour.objects.filter(**whose, starts_at=_hour_of(now), charged_at=None).update(**added):
        RentedHour.objects.bulk_create([RentedHour(**whose, starts_at=_hour_of(now))], ignore_conflicts=True)


def charge_due() -> None:
    """Charge the hours that have ended. An hour is marked in the transaction that charges it."""
    now = database_now().astimezone(UTC)
    due = RentedHour.objects.filter(charged_at=None)
    if (now + MONTHS_LAST).month == now.month:
        due = due.filter(starts_at__lt=_hour_of(now))
    for pk, wallet_id in list(
        due.order_by("starts_at", "pk").values_list("pk", "organisation__wallet")[:HOURS_A_SWEEP]
    ):
        charge(pk, wallet_id)


@transaction.atomic
def charge(hour_id: int, wallet_id: int) -> None:
    hour = RentedHour.objects.select_for_update().get(pk=hour_id)
    if hour.charged_at is None:
        with open_journal([wallet_id]) as journal:
            hour.cost_nanos, hour.charged_at = hour.gpu_ms * hour.price_nanos // MS_PER_HOUR, journal.now
            if hour.cost_nanos:
                description = f"{hour.gpu_ms / MS_PER_HOUR:.4g} GPU-hours of {hour}"
                wallet = journal.wallets[wallet_id]
                credit_lines.charge_rent(journal, wallet, hour.cost_nanos, key=hour.pk, description=description)
        hour.save(update_fields=["cost_nanos", "charged_at"])


def _hour_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
