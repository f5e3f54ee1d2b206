"""Pools and models that the Helm chart declares at each upgrade. Only changed values are applied."""

from collections.abc import Mapping
from typing import Any

from draftline.catalogue import offers
from draftline.catalogue.models import Declaration, Model
from draftline.fleet.models import Pool
from draftline.fleet.pools import pools
from draftline_billing.database import exclusive_transaction

Values = Mapping[str, Any]


def apply(
    now: Mapping[str, Values], before: Mapping[str, Values], tokens: Mapping[str, str]
) -> tuple[dict[str, Values], list[str]]:
    """Apply a declaration. Returns what changed, and the declared models that staff have removed.

    `now` is keyed by subject, as in "pool qwen", pools first. `before` stands in for the last declaration if this
    database has none. `tokens` are the pools' join tokens.
    """
    applied: dict[str, Values] = {}
    removed = []
    with exclusive_transaction("declarations"):
        _follow_renames(now)
        last = dict(Declaration.objects.values_list("subject", "values")) or (before if Pool.objects.exists() else {})
        for subject, values in now.items():
            kind, name = subject.split(" ", 1)
            was, model = last.get(subject, {}), None
            changes = {field: value for field, value in values.items() if was.get(field) != value}
            if kind == "pool":
                if changes:
                    _apply_pool(name, values, changes, tokens[name])
            elif (model := _declared_model(subject) or offers.model_named(name)) or not was:
                model = _apply_model(model or Model(name=name), values, changes, was.get("pools", ()))
            else:
                removed.append(name)
                changes = {}
            if changes:
                applied[subject] = changes
            Declaration.objects.update_or_create(subject=subject, defaults={"values": values, "model": model})
    return applied, removed


def _follow_renames(now: Mapping[str, Values]) -> None:
    """Move a renamed model's declaration to its new name, and drop that of a removed model once it is undeclared."""
    for subject in now.keys() - set(Declaration.objects.values_list("subject", flat=True)):
        kind, name = subject.split(" ", 1)
        if kind == "model" and (model := offers.model_named(name)):
            Declaration.objects.filter(pk__in=Declaration.objects.filter(model=model)[:1]).update(subject=subject)
    Declaration.objects.filter(subject__startswith="model ", model=None).exclude(subject__in=now).delete()


def _declared_model(subject: str) -> Model | None:
    return Model.objects.filter(pk__in=Declaration.objects.filter(subject=subject).values("model")).first()


def _apply_pool(name: str, values: Values, changes: Values, token: str) -> None:
    given = dict(changes if Pool.objects.filter(name=name).exists() else values)
    pools.set_up(name, None, token=token if given.pop("token_key", None) else None, **given)


def _apply_model(model: Model, values: Values, changes: Values, former_pools: list[str]) -> Model:
    """Apply a model's changed terms.

    A pool is added only when it is newly declared, so one that staff took off stays off.
    """
    if terms := {field: value for field, value in changes.items() if field != "pools"}:
        offers.save_model(model, None, **terms)
    for pool in values["pools"]:
        if pool not in former_pools:
            offers.offer_model(model.name, pool, None)
    return model
