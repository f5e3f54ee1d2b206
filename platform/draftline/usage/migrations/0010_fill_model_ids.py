"""Gives keys, usage and kept text the ids of the models that they name. It can be run again if cut short."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import migrations, models, transaction
from django.db.models import Case, Max, Min, Value, When

from draftline_billing.indexing import AddIndexWhileServing

BATCH_ROWS = 20_000
NEVER = datetime(9999, 1, 1, tzinfo=UTC)
MOMENTS = {
    "usage.Receipt": "settled_at",
    "usage.Rollup": "starts_at",
    "usage.Attribution": "starts_on",
    "traffic.Exchange": "created_at",
}


def holders_by_name(apps: Any) -> dict[str, list[tuple[datetime, int]]]:
    """For each name, the models that have had it, in order: until when, and the id, or 0 for one that was removed.

    The audit log has a model's first name and its removal. An alias is taken for any other name that it has had.
    """
    events = apps.get_model("accounts", "AuditEvent").objects.order_by("pk")
    since: dict[str, dict[int, datetime]] = defaultdict(dict)
    for model in apps.get_model("fleet", "Model").objects.all():
        making = (model.created_at, model.created_at + timedelta(seconds=10))
        made = events.filter(action__in=["model.offered", "model.added"], created_at__range=making).first()
        first_name = made and (made.details.get("model") or made.details.get("name"))
        since[str(first_name or model.name).lower()][model.pk] = model.created_at
        if model.pk not in since[model.name.lower()]:
            renamed = events.filter(action="model.changed", details__changes__name=model.name).last()
            since[model.name.lower()][model.pk] = (renamed or model).created_at
    holders: dict[str, list[tuple[datetime, int]]] = defaultdict(list)
    for name, starts in since.items():
        ids = sorted(starts, key=starts.__getitem__)
        holders[name] = list(zip([*(starts[pk] for pk in ids[1:]), NEVER], ids, strict=True))
    for event in events.filter(action="model.removed"):
        holders[str(event.details.get("name")).lower()].append((event.created_at, 0))
    aliases = apps.get_model("fleet", "Alias").objects.in_bulk()
    for alias in aliases.values():
        last = alias
        while last.via_id:
            last = aliases[last.via_id]
        holders.setdefault(alias.name.lower(), [(NEVER, last.model_id)])
    return {name: sorted(its_holders) for name, its_holders in holders.items()}


def fill(apps: Any, schema_editor: Any) -> None:
    holders, keys = holders_by_name(apps), apps.get_model("accounts", "ApiKey").objects
    limits_set = apps.get_model("accounts", "AuditEvent").objects.filter(action="key.limits_set").order_by("pk")
    for pk in list(keys.exclude(allowed_models=[]).values_list("pk", flat=True)):
        with transaction.atomic():
            if isinstance((key := keys.select_for_update().get(pk=pk)).allowed_models, list):
                chosen_at = (
                    limits_set.filter(organisation=key.organisation_id, details__key=pk).last() or key
                ).created_at
                ids = {
                    name: next((its for until, its in holders.get(name.lower(), ()) if chosen_at < until), 0)
                    for name in key.allowed_models
                }
                keys.filter(pk=pk).update(allowed_models=ids)
    for label, moment in MOMENTS.items():
        rows = apps.get_model(label).objects
        cases = (
            When(model__iexact=name, **{f"{moment}__lt": until}, then=Value(pk))
            for name, its_holders in holders.items()
            for until, pk in its_holders
        )
        its_id, (first, last) = Case(*cases, default=Value(0)), rows.aggregate(Min("pk"), Max("pk")).values()
        for start in range(first or 1, (last or 0) + 1, BATCH_ROWS):
            rows.filter(pk__gte=start, pk__lt=start + BATCH_ROWS, model_id=0).update(model_id=its_id)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("fleet", "0006_a_models_life"),
        ("traffic", "0002_exchange_model_id"),
        ("usage", "0009_model_ids_and_refusals"),
    ]
    operations = [
        migrations.RunPython(fill),
        AddIndexWhileServing(
            model_name="receipt",
            index=models.Index(fields=["organisation", "model_id", "id"], name="receipt_by_model_id"),
        ),
        AddIndexWhileServing(
            model_name="receipt",
            index=models.Index(fields=["key", "model_id", "id"], name="receipt_by_key_and_model_id"),
        ),
    ]
