"""What a key may do: its budget, its expiry and its allowed models. The gateway enforces them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log, keys
from draftline.accounts.models import ApiKey, Organisation, User
from draftline.errors import DraftlineError
from draftline.fleet import offers
from draftline_billing import budgets, spending
from draftline_billing.models import Budget
from draftline_billing.spending import Spending

LAST_EXPIRY_YEAR = 2200


@dataclass(frozen=True, slots=True)
class KeyLimits:
    budget_nanos: int | None = None
    budget_period: str = Budget.Period.MONTHLY.value
    expires_at: datetime | None = None
    allowed_models: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class KeyWithSpending:
    key: ApiKey
    spending: Spending


def with_spending(organisation: Organisation, its_keys: Sequence[ApiKey]) -> list[KeyWithSpending]:
    found = spending.of_spenders(organisation.wallet_id, [keys.spender(key.pk) for key in its_keys])
    return [KeyWithSpending(key, found[keys.spender(key.pk)]) for key in its_keys]


def read(key: ApiKey) -> KeyLimits:
    limits = KeyLimits(expires_at=key.expires_at, allowed_models=key.allowed_models)
    budget = Budget.objects.filter(wallet=key.organisation.wallet_id, spender=keys.spender(key.pk)).first()
    return replace(limits, budget_nanos=budget.limit_nanos, budget_period=budget.period) if budget else limits


@transaction.atomic
def create_key(organisation: Organisation, name: str, user: User | None, **limits: Any) -> tuple[ApiKey, str]:
    """A key that has its limits from its first moment, or no key. Returns its record and its secret."""
    key, secret = keys.create(organisation, name, user)
    change(key, user, **limits)
    return key, secret


@transaction.atomic
def change(key: ApiKey, user: User | None, **changes: Any) -> None:
    """Set any of the fields of `KeyLimits`, and keep the others."""
    key.refresh_from_db(from_queryset=ApiKey.objects.select_for_update(no_key=True))
    if key.revoked_at:
        raise DraftlineError("This key is revoked, so it cannot be changed. Make a new one.")
    old = read(key)
    new = replace(old, **changes)
    if "budget_period" in changes and "budget_nanos" not in changes and old.budget_nanos is None:
        raise DraftlineError("A period alone limits nothing. Give a budget with it.", param="budget")
    if new.expires_at and new.expires_at != old.expires_at:  # an expired key can keep its expiry
        _check_expiry(new.expires_at)
    new = replace(new, allowed_models=_as_offered(new.allowed_models, old.allowed_models))
    if _for_the_log(new) == _for_the_log(old):
        return
    key.expires_at, key.allowed_models = new.expires_at, new.allowed_models
    key.save(update_fields=["expires_at", "allowed_models"])
    period = Budget.Period(new.budget_period)
    budgets.set_budget(key.organisation.wallet_id, keys.spender(key.pk), period, new.budget_nanos)
    audit_log.record(user, "key.limits_set", key.organisation, key=key.pk, name=key.name, **_for_the_log(new))


def model_choices(already_allowed: Collection[str] = ()) -> list[str]:
    """A model that has left the offer stays a choice: dropping a key's last model would allow it every one."""
    return sorted({*offers.on_offer().values_list("name", flat=True), *already_allowed})


def _as_offered(names: Sequence[str], already_allowed: Collection[str]) -> list[str]:
    choices = {name.lower(): name for name in model_choices(already_allowed)}
    for name in names:
        if name.lower() not in choices:
            message = f"There is no model named {name[:100]!r}. GET /v1/models lists the models on offer."
            raise DraftlineError(message, code="model_not_found", param="allowed_models")
    return sorted({choices[name.lower()] for name in names})


def _check_expiry(expires_at: datetime) -> None:
    if expires_at.year > LAST_EXPIRY_YEAR:
        message = f"That expiry is after the year {LAST_EXPIRY_YEAR}. Choose an earlier one, or none."
        raise DraftlineError(message, code="invalid_expiry", param="expires_at")
    if expires_at <= timezone.now():
        message = "That expiry has already passed. Choose a later one, or none."
        raise DraftlineError(message, code="invalid_expiry", param="expires_at")


def _for_the_log(limits: KeyLimits) -> dict[str, object]:
    return {
        "budget_nanos": limits.budget_nanos,
        "budget_period": None if limits.budget_nanos is None else limits.budget_period,
        "expires_at": limits.expires_at.isoformat() if limits.expires_at else None,
        "allowed_models": list(limits.allowed_models),
    }
