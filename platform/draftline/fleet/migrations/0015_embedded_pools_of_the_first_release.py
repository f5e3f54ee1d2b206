from typing import Any

from django.db import migrations


def record_pools(apps: Any, schema_editor: Any) -> None:
    """The first release kept no record of the pools that `up` had started, but gave each a served model."""
    started = apps.get_model("fleet", "Pool").objects.filter(name__startswith="local-").exclude(served_model="")
    for pool in started:
        apps.get_model("fleet", "EmbeddedPool").objects.get_or_create(name=pool.name)


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0014_embedded_pools_and_kept_drains"),
    ]

    operations = [
        migrations.RunPython(record_pools, migrations.RunPython.noop),
    ]
