"""A key's limits: its budget, expiry, allowed models and rate limits. The gateway enforces them.

Allowed models are stored by id, so the limit follows a model through a change of name.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Q, Subquery
from django.utils import timezone

from draftline.accounts import audit_log, credentials, rates
from draftline.accounts.models import ApiKey, Organisation, TemporarySecret, User
from draftline.accounts.rates import Rates
from draftline.catalogue import aliases, offers
from draftline.core import rows
from draftline.core.errors import DraftlineError
from draftline.keys import api_keys
from draftline.reports import model_names
from draftline.usage.models import Receipt, newest_with
from draftline_billing.ledger import budgets
from draftline_billing.ledger.budgets import Spending
from draftline_billing.models import Budget

ModelIds = dict[str, int]  # from each model's name to its id


@dataclass(frozen=True, slots=True)
class KeyRestrictions:
    budget_nanos: int | None = None
    budget_period: str = Budget.Period.MONTHLY.value
    expires_at: datetime | None = None
    allowed_models: Sequence[str] = ()
    # 0 means none. The organisation's limits apply as well, so these can only narrow them.
    requests_per_minute: int = 0
    tokens_per_minute: int = 0
    concurrent_requests: int = 0


@dataclass(frozen=True, slots=True)
class KeyWithSpending:
    key: ApiKey
    allowed_models: list[str]
    spending: Spending
    last_used_at: datetime | None  # as far back as receipts are kept
    old_secret_expires_at: datetime | None  # while the one from before a rotation still works


def with_spending(its_keys: Sequence[ApiKey]) -> list[KeyWithSpending]:
    """Each key with its spending and its last use. The keys must all be one organisation's."""
    if not its_keys:
        return []
    organisation = its_keys[0].organisation
    found = budgets.spending_by_spender(organisation.wallet_id, [credentials.spender(key.pk) for key in its_keys])
    newest = newest_with(Receipt.objects.all(), "key_id", OuterRef("pk")).values("settled_at")
    old = TemporarySecret.objects.filter(key=OuterRef("pk"), key__is_playground=False, expires_at__gt=timezone.now())
    stored = ApiKey.objects.filter(pk__in=[key.pk for key in its_keys])
    times = {
        pk: rest for pk, *rest in stored.values_list("pk", Subquery(newest[:1]), Subquery(old.values("expires_at")[:1]))
    }
    names = model_names.current()
    return [
        KeyWithSpending(key, list(models_of(key, names)), found[credentials.spender(key.pk)], *times[key.pk])
        for key in its_keys
    ]


def read(key: ApiKey) -> KeyRestrictions:
    limits = KeyRestrictions(expires_at=key.expires_at, allowed_models=list(models_of(key)), **key.rates._asdict())
    budget = Budget.objects.filter(wallet=key.organisation.wallet_id, spender=credentials.spender(key.pk)).first()
    return replace(limits, budget_nanos=budget.limit_nanos, budget_period=budget.period) if budget else limits


@transaction.atomic
def create_key(organisation: Organisation, name: str, user: User | None, **limits: Any) -> tuple[ApiKey, str]:
    """Create a key and set its limits in one transaction. Return its record and its secret."""
    key, secret = api_keys.create(organisation, name, user)
    change(key, user, **limits)
    return key, secret


@transaction.atomic
def change(key: ApiKey, user: User | None, **changes: Any) -> None:
    """Set any of the fields of `KeyRestrictions`, and keep the others."""
    rows.lock(key)
    if key.revoked_at:
        raise DraftlineError("This key is revoked, so it cannot be changed. Make a new one.")
    rates.check(changes)
    old = read(key)
    new = replace(old, **changes)
    if "budget_period" in changes and "budget_nanos" not in changes and old.budget_nanos is None:
        raise DraftlineError("A period alone limits nothing. Give a budget with it.", param="budget")
    if new.expires_at and new.expires_at != old.expires_at:  # an expired key can keep its expiry
        credentials.check_expiry(new.expires_at)
    if "allowed_models" in changes:
        key.allowed_models = _resolve_models(key, new.allowed_models)
        new = replace(new, allowed_models=list(key.allowed_models))
    if _for_the_log(new) == _for_the_log(old):
        return
    on_the_key = ["expires_at", *Rates._fields]
    for name in on_the_key:
        setattr(key, name, getattr(new, name))
    key.save(update_fields=[*on_the_key, "allowed_models"])
    period = Budget.Period(new.budget_period)
    budgets.set_budget(key.organisation.wallet_id, credentials.spender(key.pk), period, new.budget_nanos)
    audit_log.record(user, "key.limits_set", key.organisation, key=key.pk, name=key.name, **_for_the_log(new))


def model_choices(organisation: Organisation, already_allowed: Collection[str] = ()) -> list[str]:
    return sorted({*_offered_to(organisation), *already_allowed})


def models_of(key: ApiKey, names: dict[int, str] | None = None) -> ModelIds:
    """A key's models, by their present names. A removed model stays listed, since an empty list allows every model."""
    if not (stored := key.allowed_models):
        return {}
    names = model_names.current() if names is None else names
    taken = {name.lower() for name in names.values()}
    found = {names.get(pk) or name + " (removed)" * (name.lower() in taken): pk for name, pk in stored.items()}
    return dict(sorted(found.items()))


def _for_the_log(limits: KeyRestrictions) -> dict[str, object]:
    return {
        "budget_nanos": limits.budget_nanos,
        "budget_period": None if limits.budget_nanos is None else limits.budget_period,
        "expires_at": limits.expires_at.isoformat() if limits.expires_at else None,
        "allowed_models": list(limits.allowed_models),
        **{name: limit for name in Rates._fields if (limit := getattr(limits, name))},
    }


def _offered_to(organisation: Organisation) -> ModelIds:
    offered = offers.on_offer().filter(Q(is_private=False) | Q(private_to=organisation))
    return dict(offered.values_list("name", "pk"))


def _resolve_models(key: ApiKey, names: Sequence[str]) -> ModelIds:
    """The ids for these names, each of a model on offer, an alias, or a model that the key already has."""
    if not names:
        return {}
    known = _offered_to(key.organisation) | models_of(key)
    by_name, by_id = {name.lower(): name for name in known}, {pk: name for name, pk in known.items()}
    by_name |= {alias.lower(): by_id[pk] for alias, pk in aliases.model_ids().items() if pk in by_id}
    for name in names:
        if name.lower() not in by_name:
            message = f"There is no model named {name[:100]!r}. GET /v1/models lists the models on offer."
            raise DraftlineError(message, code="model_not_found", param="allowed_models")
    return {name: known[name] for name in sorted(by_name[each.lower()] for each in names)}
