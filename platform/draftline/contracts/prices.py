"""Giving an organisation a discount or its own prices, and ending them. The past is never changed."""

from datetime import UTC, datetime, time
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.catalogue import access, offers
from draftline.catalogue.models import Contract, Model
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.text import utc_time
from draftline_billing.money import format_usd

TERMS = ("percent_off", "input_price_nanos", "cached_input_price_nanos", "output_price_nanos")


def of(organisation: Organisation) -> QuerySet[Contract]:
    """Its contracts that are in force or to come, earliest first."""
    return (
        _ending_after(organisation.contracts.all(), timezone.now()).select_related("model").order_by("starts_at", "pk")
    )


def find(contract_id: int) -> Contract:
    if found := Contract.objects.filter(pk=contract_id).first():
        return found
    raise not_found("There is no contract with that id. list-contracts shows them.")


def add(organisation: Organisation, actor: Actor, **given: Any) -> Contract:
    """Add a contract to a locked organisation. With no start it replaces the one in force, and keeps its end."""
    now, model, starts_at = timezone.now(), given.get("model"), given.get("starts_at")
    terms = {name: given.get(name) for name in TERMS}
    contract = Contract(organisation=organisation, model=model, starts_at=now, ends_at=given.get("ends_at"), **terms)
    _check_terms(contract)
    siblings = of(organisation).filter(model=model)
    current = siblings.filter(starts_at__lte=now).first()
    if starts_at:
        contract.starts_at = _not_past(starts_at, now, "starts_at")
    elif current and "ends_at" not in given:
        contract.ends_at = current.ends_at
    if contract.ends_at and contract.ends_at <= contract.starts_at:
        raise DraftlineError("The contract would end before it starts. Give a later end.", param="ends_at")
    same = siblings.filter(**terms, ends_at=contract.ends_at)
    if repeated := same.filter(Q(starts_at__lte=now) if contract.starts_at == now else Q(starts_at=starts_at)).first():
        return repeated
    if current and not starts_at:
        _end(current, now, actor)
    _refuse_overlap(contract)
    contract.save()
    audit_log.record(actor, "contract.added", organisation, contract=contract.pk, terms=in_words(contract))
    return contract


@transaction.atomic
def end(contract: Contract, actor: Actor, *, ends_at: datetime | None = None) -> None:
    """End a contract now, or move its end. One that would then never have been in force is deleted."""
    rows.lock(contract.organisation)
    rows.lock(contract)
    if contract.has_ended:
        raise conflict(f"{in_words(contract)}: that has ended. Set another contract.")
    now = timezone.now()
    _end(contract, _not_past(ends_at or now, now, "ends_at"), actor)


def in_words(contract: Contract) -> str:
    if price := contract.own_price:
        amounts = map(format_usd, (price.input_nanos, price.cached_input_nanos, price.output_nanos))
        what = "{} at {} in, {} cached and {} out".format(contract.model, *amounts)
    else:
        what = f"{contract.percent_off}% off {contract.model or 'every model'}"
    until = f"until {utc_time(contract.ends_at)}" if contract.ends_at else "with no end"
    return f"{what}, from {utc_time(contract.starts_at)} {until}"


def _end(contract: Contract, at: datetime, actor: Actor) -> None:
    pk, contract.ends_at = contract.pk, max(at, contract.starts_at)
    if at <= contract.starts_at:
        Contract.objects.filter(pk=pk).delete()
    else:
        _refuse_overlap(contract)
        contract.save(update_fields=["ends_at"])
    audit_log.record(actor, "contract.ended", contract.organisation, contract=pk, terms=in_words(contract))


def _check_terms(contract: Contract) -> None:
    model: Model | None = contract.model
    has_prices = any(getattr(contract, name) is not None for name in TERMS[1:])
    if has_prices == (contract.percent_off is not None):
        remedy = ", and not both." if has_prices else ". To move only an end, end the contract on that date."
        raise DraftlineError(f"Give a discount, or a model's own prices{remedy}", param="percent_off")
    if model and not access.may_see(model, contract.organisation_id):
        raise DraftlineError(f"{model} is private to others. First add {contract.organisation} to it.", param="model")
    if not has_prices:
        return
    if model is None:
        raise DraftlineError("Name the model that these prices are for.", param="model")
    if (price := contract.own_price) is None:
        raise DraftlineError("Give the input price too.", param="input_price")
    if model.generates and contract.output_price_nanos is None:
        raise DraftlineError("Give the output price too.", param="output_price")
    offers.check_output_price(model, model.kind, price.output_nanos)
    if price.cached_input_nanos > price.input_nanos:  # a hold is taken before the cached part is known
        raise DraftlineError("The cached price cannot be more than the input price.", param="cached_input_price")


def _not_past(moment: datetime, now: datetime, param: str) -> datetime:
    """Today's date stands for now."""
    if moment < now and moment != datetime.combine(now.astimezone(UTC), time(), UTC):
        raise DraftlineError("That has passed, and what was charged stays as it is. Give today or later.", param=param)
    return max(moment, now)


def _refuse_overlap(contract: Contract) -> None:
    others = _ending_after(contract.organisation.contracts.filter(model=contract.model), contract.starts_at)
    if contract.ends_at:
        others = others.filter(starts_at__lt=contract.ends_at)
    if other := others.exclude(pk=contract.pk).order_by("starts_at").first():
        message = f"That overlaps {other}: {in_words(other)}. Change the dates, or first end that contract."
        raise conflict(message, code="contract_overlaps")


def _ending_after(contracts: QuerySet[Contract], moment: datetime) -> QuerySet[Contract]:
    return contracts.filter(Q(ends_at=None) | Q(ends_at__gt=moment))
