"""Notices of a price rise or a retirement, for the organisations that use the model and any that start to."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import CharField, QuerySet, Value, prefetch_related_objects
from django.db.models.functions import Cast, Concat
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.catalogue import access, contract_prices, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.core import links
from draftline.core.sweeps import batches, batches_of
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline.outbox.notices import Draft, Events
from draftline.usage.models import Receipt, Rollup
from draftline_billing.money import format_usd, to_usd
from draftline_billing.prices import Price

USED_WITHIN = timedelta(days=30)
_LIMITED_KEYS = "A key that is limited to certain models must be allowed it, on the Keys page."
_KINDS = {"input_nanos": "Input", "cached_input_nanos": "Cached input", "output_nanos": "Output"}
_PRICE_RISE, _RETIREMENT = "model.price_rising", "model.retiring"  # their events' types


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
    kind = _PRICE_RISE if occasion.startswith("price:") else _RETIREMENT
    for ids in batches_of(Notice.objects.filter(key__startswith=occasion)):
        sent, drafts = Notice.objects.filter(pk__in=ids), []
        for pk, organisation_id, earlier in sent.values_list("pk", "organisation", "subject"):
            body = f"{subject}. Please disregard our earlier mail, “{earlier}”.\n"
            events = {"announcement.withdrawn": {"event_id": notices.event_id(pk, kind), "event_type": kind}}
            drafts.append(_notice(organisation_id, f"withdrawn:{pk}", subject, body, events))
        notices.queue_all(drafts)
        sent.update(key=Concat(Value("past:"), Cast("pk", CharField())))  # so it is told again if it is planned again


def users_of(model: Model, now: datetime) -> QuerySet[Organisation]:
    """The open organisations that have used a model lately."""
    days = Rollup.objects.filter(period=Rollup.Period.DAY, starts_at__gte=now - USED_WITHIN, model_id=model.pk)
    unrolled = Receipt.objects.filter(rolled_up=False, model_id=model.pk)
    return Organisation.objects.filter(
        pk__in=days.values("organisation").union(unrolled.values("organisation")), closed_at=None
    )


def _announce_price(change: PriceChange, now: datetime) -> None:
    earlier, occasion = price_history.before(change), price_occasion(change)
    if earlier and _is_rise(earlier.price, earlier.discount_percent, change.price, change.discount_percent):
        contracts, pools = contract_prices.unended(change.starts_at), list(change.model.pools.all())
        for ids in _not_yet_notified(change.model, occasion, now):
            pins, drafts = access.pins_of(ids), []
            for pk in ids:
                old, new = (
                    contract_prices.price_at(contracts.get(pk, ()), change.model_id, each.price, change.starts_at)
                    for each in (earlier, change)
                )
                is_rented = contract_prices.are_rented(access.pools_for(pools, access.scope_among(pins, pk)))
                if not is_rented and _is_rise(old, earlier.discount_percent, new, change.discount_percent):
                    drafts.append(_price_notice(pk, change, old, earlier.discount_percent, new, now))
            notices.queue_all(drafts)
    if change.starts_at <= now:
        PriceChange.objects.filter(pk=change.pk).update(is_announced=True)


def _price_notice(
    organisation_id: int, change: PriceChange, old: Price, old_discount: int, new: Price, now: datetime
) -> Draft:
    """`old` and `new` are the organisation's own prices."""
    rises, when = "rise" if change.starts_at > now else "rose", utc_time(change.starts_at)
    subject = f"The prices of {change.model} {rises} on {change.starts_at:%Y-%m-%d}"
    body = (
        f"On {when}, the prices of {change.model} {rises}. For a million tokens:\n\n"
        f"{_price_comparison(old, new)}\n\n"
        f"In batches and with flex, at {change.discount_percent}% off:\n\n"
        f"{_price_comparison(old.less(old_discount), new.less(change.discount_percent))}\n\n"
        f"A request pays the prices in force when it begins.\n\nEvery model: {links.absolute('/models/')}\n"
    )
    prices = {"prices": _in_dollars(new), "previous_prices": _in_dollars(old)}
    discounts = {"discount_percent": change.discount_percent, "previous_discount_percent": old_discount}
    events = {_PRICE_RISE: {"model": change.model.name, "starts_at": change.starts_at, **prices, **discounts}}
    return _notice(organisation_id, f"{price_occasion(change)}{organisation_id}", subject, body, events)


def _is_rise(old: Price, old_discount: int, new: Price, new_discount: int) -> bool:
    """Whether any price goes up, with or without the discount."""
    pairs = (old, new), (old.less(old_discount), new.less(new_discount))
    return any(getattr(now, kind) > getattr(was, kind) for was, now in pairs for kind in _KINDS)


def _announce_retirement(model: Model, now: datetime) -> None:
    assert model.retires_at
    occasion, retires = retirement_occasion(model), "retires" if model.retires_at > now else "retired"
    subject = f"{model} {retires} on {model.retires_at:%Y-%m-%d}"
    for ids in _not_yet_notified(model, occasion, now):
        served, drafts = _served_by(model.successor, ids) if model.successor else set(), []
        for pk in ids:
            body = (
                f"{model} {retires} on {utc_time(model.retires_at)}. From then on, requests for it get 404."
                f"{f' Its successor is {model.successor}. {_LIMITED_KEYS}' if pk in served else ''}\n\n"
                f"Every model: {links.absolute('/models/')}\n"
            )
            successor = str(model.successor) if pk in served else None
            events = {_RETIREMENT: {"model": model.name, "retires_at": model.retires_at, "successor": successor}}
            drafts.append(_notice(pk, f"{occasion}{pk}", subject, body, events))
        notices.queue_all(drafts)


def _notice(organisation_id: int, key: str, subject: str, body: str, events: Events) -> Draft:
    return notices.draft(organisation_id, key=key, subject=subject, body=body, events=events, to_everyone=True)


def _served_by(model: Model, organisation_ids: list[int]) -> set[int]:
    """The organisations, among these, that can use a model."""
    if not model.enabled or model.has_retired:
        return set()
    prefetch_related_objects([model], "pools", "private_to")
    pools, pins = list(model.pools.all()), access.pins_of(organisation_ids)
    return {
        pk
        for pk in organisation_ids
        if access.may_see(model, pk) and access.pools_for(pools, access.scope_among(pins, pk))
    }


def _not_yet_notified(model: Model, occasion: str, now: datetime) -> Iterator[list[int]]:
    """Batches of organisations' ids. `NOT IN` would cost the square of their number once they outgrew `work_mem`."""
    notified = Notice.objects.filter(key__startswith=occasion).values_list("organisation", flat=True)
    return batches(sorted(set(users_of(model, now).values_list("pk", flat=True)).difference(notified)))


def _in_dollars(price: Price) -> dict[str, object]:
    return {kind.removesuffix("_nanos"): to_usd(getattr(price, kind)) for kind in _KINDS}


def _price_comparison(old: Price, new: Price) -> str:
    pairs = ((label, getattr(old, kind), getattr(new, kind)) for kind, label in _KINDS.items())
    return "\n".join(
        f"{label}: {format_usd(now)} ({'unchanged' if was == now else f'from {format_usd(was)}'})"
        for label, was, now in pairs
    )
