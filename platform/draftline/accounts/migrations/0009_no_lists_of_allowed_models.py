"""Turns each key's list of allowed models' names, if it still has one, into their ids by name.

`usage.0010` left the empty lists. On PostgreSQL, the previous release's gateways go on writing lists until they are
replaced, so a trigger converts those.
"""

from typing import Any

from django.db import migrations

TRIGGER = """
    CREATE FUNCTION accounts_allowed_models_by_id() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        SELECT COALESCE(jsonb_object_agg(listed, COALESCE(fleet_model.id, 0)), '{}') INTO NEW.allowed_models
        FROM jsonb_array_elements_text(NEW.allowed_models) listed
        LEFT JOIN fleet_model ON lower(fleet_model.name) = lower(listed);
        RETURN NEW;
    END $$;
    CREATE TRIGGER allowed_models_by_id BEFORE INSERT OR UPDATE OF allowed_models ON accounts_apikey FOR EACH ROW
        WHEN (jsonb_typeof(NEW.allowed_models) = 'array') EXECUTE FUNCTION accounts_allowed_models_by_id();
    UPDATE accounts_apikey SET allowed_models = allowed_models WHERE jsonb_typeof(allowed_models) = 'array'
"""


def convert(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(TRIGGER, None)
        return
    ids = {name.lower(): pk for name, pk in apps.get_model("fleet", "Model").objects.values_list("name", "pk")}
    keys = apps.get_model("accounts", "ApiKey").objects
    for pk, stored in list(keys.values_list("pk", "allowed_models")):
        if isinstance(stored, list):
            keys.filter(pk=pk).update(allowed_models={name: ids.get(name.lower(), 0) for name in stored})


class Migration(migrations.Migration):
    dependencies = [("accounts", "0008_allowed_models_by_id"), ("usage", "0010_fill_model_ids")]
    operations = [migrations.RunPython(convert)]
