from typing import Any

from django.db import migrations, models


def move_first_starts(apps: Any, schema_editor: Any) -> None:
    marks = apps.get_model("fleet", "Declaration").objects.filter(subject__startswith="up ")
    for mark in marks:
        apps.get_model("fleet", "EmbeddedPool").objects.get_or_create(name=mark.subject.removeprefix("up "))
    marks.delete()


def keep_drains(apps: Any, schema_editor: Any) -> None:
    for worker in apps.get_model("fleet", "Worker").objects.filter(
        enabled=False, secret_hash__isnull=False, embedded=False
    ):
        kept, _ = apps.get_model("fleet", "WorkerSettings").objects.get_or_create(
            pool_id=worker.pool_id, url=worker.url
        )
        kept.values["enabled"] = False
        kept.save(update_fields=["values"])


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0013_worker_settings_and_has_listed"),
    ]

    operations = [
        migrations.CreateModel(
            name="EmbeddedPool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
            ],
        ),
        migrations.RunPython(move_first_starts, migrations.RunPython.noop),
        migrations.RunPython(keep_drains, migrations.RunPython.noop),
    ]
