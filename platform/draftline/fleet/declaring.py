"""Pools and models that a deployment declares at every upgrade. Only what changed in its values is applied."""

from collections.abc import Mapping
from typing import Any

from draftline.fleet import offers, pools
from draftline.fleet.models import Declaration, Model, Pool
from draftline_billing.database import exclusive_transaction

Values = Mapping[str, Any]


def apply(now: Mapping[str, Values], before: Mapping[str, Values], tokens: Mapping[str, str]) -> dict[str, Values]:
    """`now` is by subject, as in "pool qwen", pools first. Returns what changed, in the same way.

    `before` stands in for declarations that this database has not recorded. `tokens` are the pools' join tokens.
    """
    applied: dict[str, Values] = {}
    with exclusive_transaction("declarations"):
        recorded = dict(Declaration.objects.values_list("subject", "values"))
        last = {**(before if Pool.objects.exists() else {}), **recorded}
        for subject, values in now.items():
            kind, name = subject.split(" ", 1)
            was = last.get(subject, {})
            if changes := {field: value for field, value in values.items() if was.get(field) != value}:
                applied[subject] = changes
                if kind == "pool":
                    _pool(name, values, changes, tokens[name])
                else:
                    _model(name, values, changes, was.get("pools", ()))
            Declaration.objects.update_or_create(subject=subject, defaults={"values": values})
    return applied


def _pool(name: str, values: Values, changes: Values, token: str) -> None:
    given = dict(changes if Pool.objects.filter(name=name).exists() else values)
    pools.set_up(name, None, token=token if given.pop("token_key", None) else None, **given)


def _model(name: str, values: Values, changes: Values, former_pools: list[str]) -> None:
    """A pool is added when it enters the values, so one that staff took off stays off."""
    model = Model.objects.filter(name__iexact=name).first()
    terms = {field: value for field, value in (changes if model else values).items() if field != "pools"}
    if model:
        offers.save_model(model, None, **terms)
    for pool in values["pools"]:
        if not model or pool not in former_pools:
            offers.offer_model(name, pool, None, **({} if model else terms))
