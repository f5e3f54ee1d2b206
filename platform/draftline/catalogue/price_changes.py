"""Scheduling a model's next prices."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.catalogue import announcements, offers, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.catalogue.offers import PRICES
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind


@transaction.atomic
def schedule(model: Model, actor: Actor, *, starts_at: datetime, **prices: int | None) -> PriceChange:
    """Schedule a change of prices. One that is left out keeps the value that it will have by then."""
    rows.lock(model, no_key=False)
    offers.check_is_future(starts_at, "starts_at")
    price_history.apply_due(model)
    price_history.record(model)
    if model.price_changes.filter(starts_at=starts_at).exists():
        message = f"{model} already has a change at that moment. Cancel it first."
        raise conflict(message, param="starts_at", code="already_exists")
    price_history.refuse_if_any_after(model, starts_at)
    change = PriceChange(model=model, starts_at=starts_at)
    earlier = price_history.terms_of(price_history.before(change) or model)
    if (terms := earlier | prices) == earlier:
        raise DraftlineError("Those would already be its prices by then. Change at least one.")
    vars(change).update(terms)
    rows.check_fields(change)
    offers.check_output_price(model, model.kind, change.output_price_nanos)
    change.save()
    audit_log.record(actor, "model.price_scheduled", None, name=model.name, starts_at=starts_at.isoformat(), **terms)
    return change


@transaction.atomic
def cancel(change: PriceChange, actor: Actor) -> None:
    rows.lock(change.model, no_key=False)
    rows.lock(change, no_key=False)
    if change.starts_at <= timezone.now():
        raise conflict("That change has already come into force. Schedule another.")
    price_history.refuse_if_any_after(change.model, change.starts_at)
    announcements.withdraw(announcements.price_occasion(change), f"The price change for {change.model} is cancelled")
    audit_log.record(actor, "model.price_cancelled", None, name=change.model.name, at=change.starts_at.isoformat())
    change.delete()


def find(model: Model, change_id: int) -> PriceChange:
    if change := model.price_changes.filter(pk=change_id).first():
        return change
    raise not_found(f"{model} has no price change with that id.")


SCHEDULE_PRICES = Action(
    "NewPrices",
    "fleet.change_model",
    schedule,
    (*PRICES, Field("starts_at", Kind.MOMENT, "From (UTC)", "A moment to come.", required=True)),
)
