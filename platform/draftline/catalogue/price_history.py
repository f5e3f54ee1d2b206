"""The prices in force, and their history.

A model's row holds its current prices and discount, and each change has a row of its own. A scheduled change is in
force from its start, whether or not a job has yet copied it to the model's row.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from draftline.catalogue.models import PRICE_FIELDS, Model, PriceChange, Priced
from draftline.core.errors import conflict
from draftline_billing.database import select_rows


def unapplied() -> dict[int, list[PriceChange]]:
    """The changes that are not yet on their models' rows: by model, the earliest first."""
    changes = defaultdict(list)
    for change in select_rows(PriceChange, "NOT is_applied ORDER BY starts_at"):
        changes[change.model_id].append(change)
    return changes


def in_force(model: Model, changes: Sequence[PriceChange], now: datetime) -> Priced:
    return next((change for change in reversed(changes) if change.starts_at <= now), model)


def bring_up_to_date(models: Iterable[Model]) -> None:
    """Set each model's current prices and its `coming_prices`, in memory only."""
    changes, now = unapplied(), timezone.now()
    for model in models:
        model.coming_prices = [change for change in changes[model.pk] if change.starts_at > now]
        if due := [change for change in changes[model.pk] if change.starts_at <= now]:
            vars(model).update(terms_of(due[-1]))


def apply_all_due() -> None:
    due = PriceChange.objects.filter(is_applied=False, starts_at__lte=timezone.now())
    for model_id in set(due.values_list("model", flat=True)):
        with transaction.atomic():
            for model in Model.objects.select_for_update().filter(pk=model_id):
                apply_due(model)


def apply_due(model: Model) -> None:
    """Copy the latest change that has started to the model's row. The caller holds the model's lock."""
    due = model.price_changes.filter(is_applied=False, starts_at__lte=timezone.now())
    if last := due.order_by("starts_at").last():
        vars(model).update(terms_of(last))
        model.save(update_fields=PRICE_FIELDS)
        due.filter(starts_at__lte=last.starts_at).update(is_applied=True)


def record(model: Model) -> None:
    """Add its prices to its history, if they have just been changed."""
    last = model.price_changes.filter(is_applied=True).order_by("starts_at").last()
    if last is None or terms_of(last) != terms_of(model):
        refuse_if_any_after(model, timezone.now())
        terms = terms_of(model) | {"is_applied": True}
        model.price_changes.update_or_create(starts_at=timezone.now(), defaults=terms)


def refuse_if_any_after(model: Model, moment: datetime) -> None:
    """Refuse if a change is scheduled after `moment`. It holds every price, so it would undo an earlier one."""
    if later := model.price_changes.filter(starts_at__gt=moment, is_applied=False).order_by("starts_at").last():
        raise conflict(f"{later} would undo this. Cancel it (its id is {later.pk}), and schedule it again afterwards.")


def before(change: PriceChange) -> PriceChange | None:
    """The change that precedes this one."""
    return change.model.price_changes.filter(starts_at__lt=change.starts_at).order_by("starts_at").last()


def terms_of(priced: Priced) -> dict[str, int | None]:
    return {name: getattr(priced, name) for name in PRICE_FIELDS}
