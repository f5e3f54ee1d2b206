"""Mail about a price rise or a retirement, for the organisations that use the model and any that start to."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.catalogue import access, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.core import links
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline.usage.models import Receipt, Rollup
from draftline_billing.money import format_usd
from draftline_billing.prices import Price

USED_WITHIN = timedelta(days=30)
_LIMITED_KEYS = "A key that is limited to certain models must be allowed it, on the Keys page."
_KINDS = {"input_nanos": "Input", "cached_input_nanos": "Cached input", "output_nanos": "Output"}


def sweep() -> None:
    """Queue every notice that is due and has not been queued yet."""
    now = timezone.now()
    for change_id in list(PriceChange.objects.filter(is_announced=False).values_list("pk", flat=True)):
        with transaction.atomic():  # a cancellation either comes first or finds these notices
            for change in PriceChange.objects.select_for_update().filter(pk=change_id):
                _announce_price(change, now)
    # A retirement with no notice is still told, a moment later.
    for model in Model.objects.filter(retires_at__gt=now - timedelta(days=1)).select_related("successor"):
        _announce_retirement(model, now)


def price_occasion(change: PriceChange) -> str:
    """The prefix of the keys of a price change's notices."""
    return f"price:{change.pk}:"


def retirement_occasion(model: Model) -> str:
    """The prefix of the keys of a retirement's notices."""
    return f"retirement:{model.pk}:{model.retires_at:%Y%m%dT%H%M%S}:"


def withdraw(occasion: str, subject: str) -> None:
    """Send a retraction to each organisation that was sent a notice of this occasion."""
    for notice in Notice.objects.filter(key__startswith=occasion).select_related("organisation"):
        assert notice.organisation
        body = f"{subject}. Please disregard our earlier mail, “{notice.subject}”.\n"
        notices.queue(notice.organisation, key=f"withdrawn:{notice.pk}", subject=subject, body=body, to_everyone=True)
        notice.key = f"past:{notice.pk}"  # so that it is told again if it is planned again
        notice.save(update_fields=["key"])


def users_of(model: Model, now: datetime) -> QuerySet[Organisation]:
    """The open organisations that have used a model lately."""
    days = Rollup.objects.filter(period=Rollup.Period.DAY, starts_at__gte=now - USED_WITHIN, model_id=model.pk)
    unrolled = Receipt.objects.filter(rolled_up=False, model_id=model.pk)
    has_used = Q(pk__in=days.values("organisation")) | Q(pk__in=unrolled.values("organisation"))
    return Organisation.objects.filter(has_used, closed_at=None)


def _announce_price(change: PriceChange, now: datetime) -> None:
    earlier, occasion = price_history.before(change), price_occasion(change)
    if earlier and any(getattr(change.price, kind) > getattr(earlier.price, kind) for kind in _KINDS):
        rises, when = "rise" if change.starts_at > now else "rose", utc_time(change.starts_at)
        subject = f"The prices of {change.model} {rises} on {change.starts_at:%Y-%m-%d}"
        body = (
            f"On {when}, the prices of {change.model} {rises}. For a million tokens:\n\n"
            f"{_price_comparison(earlier.price, change.price)}\n\n"
            f"A request pays the prices in force when it begins.\n\nEvery model: {links.absolute('/models/')}\n"
        )
        for organisation in _not_yet_notified(change.model, occasion, now):
            notices.queue(
                organisation, key=f"{occasion}{organisation.pk}", subject=subject, body=body, to_everyone=True
            )
    if change.starts_at <= now:
        PriceChange.objects.filter(pk=change.pk).update(is_announced=True)


def _announce_retirement(model: Model, now: datetime) -> None:
    assert model.retires_at
    occasion, retires = retirement_occasion(model), "retires" if model.retires_at > now else "retired"
    subject = f"{model} {retires} on {model.retires_at:%Y-%m-%d}"
    for organisation in _not_yet_notified(model, occasion, now):
        successor = model.successor if model.successor and _is_open_to(model.successor, organisation) else None
        body = (
            f"{model} {retires} on {utc_time(model.retires_at)}. From then on, requests for it get 404."
            f"{f' Its successor is {successor}. {_LIMITED_KEYS}' if successor else ''}\n\n"
            f"Every model: {links.absolute('/models/')}\n"
        )
        notices.queue(organisation, key=f"{occasion}{organisation.pk}", subject=subject, body=body, to_everyone=True)


def _is_open_to(model: Model, organisation: Organisation) -> bool:
    is_on_offer = model.enabled and not model.has_retired and access.may_see(model, organisation.pk)
    return is_on_offer and bool(access.pools_for(model.pools.all(), access.scope_in(organisation.pk)))


def _not_yet_notified(model: Model, occasion: str, now: datetime) -> Iterator[Organisation]:
    notified = Notice.objects.filter(key__startswith=occasion).values("organisation")
    return iter(users_of(model, now).exclude(pk__in=notified))


def _price_comparison(old: Price, new: Price) -> str:
    pairs = ((label, getattr(old, kind), getattr(new, kind)) for kind, label in _KINDS.items())
    return "\n".join(
        f"{label}: {format_usd(now)} ({'unchanged' if was == now else f'from {format_usd(was)}'})"
        for label, was, now in pairs
    )
