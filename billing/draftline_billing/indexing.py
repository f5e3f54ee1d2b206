"""Migration operations that add an index to a large, busy table."""

from typing import Any

from django.db import migrations


class AddIndexWhileServing(migrations.AddIndex):
    """Adds an index without blocking writers. Its migration is not atomic, and can be run again if cut short."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        options = {"concurrently": True} if schema_editor.connection.vendor == "postgresql" else {}
        name = schema_editor.quote_name(self.index.name)
        schema_editor.execute(f"DROP INDEX {'CONCURRENTLY ' if options else ''}IF EXISTS {name}")
        schema_editor.add_index(to_state.apps.get_model(app_label, self.model_name), self.index, **options)


class AddUniqueWhileServing(migrations.AddConstraint):
    """Adds a unique constraint on some fields, in the same way."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if schema_editor.connection.vendor != "postgresql":
            super().database_forwards(app_label, schema_editor, from_state, to_state)
            return
        unique: Any = self.constraint
        meta, quote = to_state.apps.get_model(app_label, self.model_name)._meta, schema_editor.quote_name
        table, name = quote(meta.db_table), quote(unique.name)
        columns = ", ".join(quote(meta.get_field(each).column) for each in unique.fields)
        schema_editor.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name}")
        schema_editor.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
        schema_editor.execute(f"CREATE UNIQUE INDEX CONCURRENTLY {name} ON {table} ({columns})")
        schema_editor.execute(f"ALTER TABLE {table} ADD CONSTRAINT {name} UNIQUE USING INDEX {name}")
