"""A migration operation that adds an index to a large, busy table."""

from typing import Any

from django.db import migrations


class AddIndexWhileServing(migrations.AddIndex):
    """Adds an index without blocking writers. Its migration is not atomic, and can be run again if cut short."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        options = {"concurrently": True} if schema_editor.connection.vendor == "postgresql" else {}
        name = schema_editor.quote_name(self.index.name)
        schema_editor.execute(f"DROP INDEX {'CONCURRENTLY ' if options else ''}IF EXISTS {name}")
        schema_editor.add_index(to_state.apps.get_model(app_label, self.model_name), self.index, **options)
