"""Adds the receipts that were rolled up before statements existed to the statements' sums, and ends `itemised`.

It can be run again if cut short. On PostgreSQL the processes of the release before go on serving meanwhile, and they
write the column. So it stays there, outside the model, and a trigger keeps it true for them.
"""

from collections import Counter, defaultdict
from datetime import UTC
from typing import Any

from django.db import migrations
from django.db.models import F

from draftline_billing.database import exclusive_transaction

BATCH_ROWS = 2000
PRICED_BY = ("key_id", "model", "input_price_nanos", "cached_input_price_nanos", "output_price_nanos")
SUMS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_nanos")
LONGEST, MOST_A_MONTH = {"user": 128, "tag": 64}, {"user": 1000, "tag": 200}
TRIGGER = """
    CREATE OR REPLACE FUNCTION usage_mark_itemised() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.itemised := true; RETURN NEW; END';
    DROP TRIGGER IF EXISTS mark_itemised ON usage_receipt;
    CREATE TRIGGER mark_itemised BEFORE UPDATE OF rolled_up ON usage_receipt
        FOR EACH ROW WHEN (NEW.rolled_up AND NOT OLD.rolled_up) EXECUTE FUNCTION usage_mark_itemised()
"""


def itemise(apps: Any, schema_editor: Any) -> None:
    receipts = apps.get_model("usage", "Receipt").objects
    earlier = receipts.filter(rolled_up=True, itemised=False).order_by("organisation", "settled_at")
    while earlier.exists():
        with exclusive_transaction("roll-up"):
            add(apps, batch := list(earlier[:BATCH_ROWS]))
            receipts.filter(pk__in=[receipt.pk for receipt in batch]).update(itemised=True)
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(TRIGGER)


def add(apps: Any, receipts: list[Any]) -> None:
    labels: dict[tuple[Any, ...], Any] = {}
    additions: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)  # by table, then its key's names and values
    for receipt in receipts:
        day = receipt.settled_at.astimezone(UTC).date()
        whose, month = ("organisation_id", receipt.organisation_id), day.replace(day=1)
        sums = {name: getattr(receipt, name) for name in SUMS} | {"requests": 1}
        if receipt.outcome in ("completed", "hung_up"):
            priced = ((name, getattr(receipt, name)) for name in PRICED_BY)
            additions["MonthlyCharge", whose, ("month", month), *priced].update(
                sums, written_off_nanos=receipt.written_off_nanos
            )
        if (whose, month) not in labels:
            labels[whose, month], _ = apps.get_model("usage", "Labels").objects.get_or_create(
                **dict([whose]), month=month
            )
        named = [(kind, label(labels[whose, month].values, kind, getattr(receipt, kind))) for kind in LONGEST]
        named += [(name, getattr(receipt, name)) for name in ("key_id", "model_id", "model")]
        for period, starts_on in (("day", day), ("month", month)):
            additions["Attribution", whose, ("period", period), ("starts_on", starts_on), *named].update(sums)
    for (table, *key), amounts in additions.items():
        rows = apps.get_model("usage", table).objects
        if not rows.filter(**dict(key)).update(**{name: F(name) + amount for name, amount in amounts.items()}):
            rows.create(**dict(key), **amounts)
    for row in labels.values():
        row.save()


def label(known: dict[str, list[str]], kind: str, value: str) -> str:
    """A month's first values keep their names."""
    if value in ("", "other") or value in known.setdefault(kind, []):
        return value
    if len(value) > LONGEST[kind] or len(known[kind]) >= MOST_A_MONTH[kind]:
        return "other"
    known[kind].append(value)
    return value


class OnSqliteOnly(migrations.SeparateDatabaseAndState):
    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "sqlite":
            super().database_forwards(app_label, schema_editor, *states)


REMOVAL = [migrations.RemoveIndex("receipt", "receipt_unitemised"), migrations.RemoveField("receipt", "itemised")]


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("usage", "0010_fill_model_ids")]
    operations = [migrations.RunPython(itemise), OnSqliteOnly(REMOVAL, REMOVAL)]
