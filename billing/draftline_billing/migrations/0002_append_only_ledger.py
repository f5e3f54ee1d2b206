"""The database itself refuses to change the ledger.

SQLite drops a table's triggers when a migration rebuilds it, so such a migration must add these again.
"""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

GUARDS = {
    "postgresql": [
        """CREATE FUNCTION billing_refuse_ledger_change() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN RAISE integrity_constraint_violation USING MESSAGE = 'the ledger is append-only'; END $$""",
        """CREATE TRIGGER ledger_is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON billing_ledgerentry
           FOR EACH STATEMENT EXECUTE FUNCTION billing_refuse_ledger_change()""",
    ],
    "sqlite": [
        f"""CREATE TRIGGER ledger_refuses_{change} BEFORE {change} ON billing_ledgerentry
            BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"""
        for change in ("update", "delete")
    ],
}


def guard_ledger(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in GUARDS[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial")]
    operations = [migrations.RunPython(guard_ledger)]
