"""A model that `draftline up` made follows its worker's context, unless the audit log shows that staff set one."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def note_choices(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    events = apps.get_model("accounts", "AuditEvent").objects.filter(action__startswith="model.").order_by("pk")
    chosen: dict[str, int | None] = {}  # by the names of the models that are logged. None: `up` made it
    for action, details in events.values_list("action", "details"):
        name = (details.get("model") or details["name"]).lower()
        if action == "model.removed":
            chosen.pop(name, None)
        elif length := details.get("changes", details).get("context_length"):
            made_by_up = name not in chosen and details.get("pool", "").lower() == f"local-{name}"[:100]
            chosen[name] = None if made_by_up else length
    for model in apps.get_model("fleet", "Model").objects.all():
        model.chosen_context_length = chosen.get(model.name.lower(), model.context_length)
        model.save(update_fields=["chosen_context_length"])


class Migration(migrations.Migration):
    dependencies = [("fleet", "0009_declarations_and_chosen_context")]
    operations = [migrations.RunPython(note_choices, migrations.RunPython.noop)]
