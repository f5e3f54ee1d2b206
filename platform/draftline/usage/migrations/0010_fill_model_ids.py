"""Gives keys, usage and kept text the ids of the models that they name. It can be run again if cut short."""

from typing import Any

from django.db import migrations, models, transaction
from django.db.models import Case, Max, Min, Value, When

from draftline_billing.indexing import AddIndexWhileServing

BATCH_ROWS = 20_000


def ids_by_name(apps: Any) -> dict[str, int]:
    """An alias is taken for a model's former name, unless a model of that name was removed."""
    events = apps.get_model("accounts", "AuditEvent").objects.filter(action="model.removed")
    removed = {str(details.get("name")).lower() for details in events.values_list("details", flat=True)}
    aliases, found = apps.get_model("fleet", "Alias").objects.in_bulk(), {}
    for alias in aliases.values():
        last = alias
        while last.via_id:
            last = aliases[last.via_id]
        if alias.name.lower() not in removed:
            found[alias.name.lower()] = last.model_id
    return found | {name.lower(): pk for pk, name in apps.get_model("fleet", "Model").objects.values_list("pk", "name")}


def fill(apps: Any, schema_editor: Any) -> None:
    ids, keys = ids_by_name(apps), apps.get_model("accounts", "ApiKey").objects
    for pk in list(keys.exclude(allowed_models=[]).values_list("pk", flat=True)):
        with transaction.atomic():
            if isinstance(names := keys.select_for_update().get(pk=pk).allowed_models, list):
                keys.filter(pk=pk).update(allowed_models={name: ids.get(name.lower(), 0) for name in names})
    its_id = Case(*(When(model__iexact=name, then=Value(pk)) for name, pk in ids.items()), default=Value(0))
    for label in ("usage.Receipt", "usage.Rollup", "usage.Attribution", "traffic.Exchange"):
        rows = apps.get_model(label).objects
        first, last = rows.aggregate(Min("pk"), Max("pk")).values()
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
