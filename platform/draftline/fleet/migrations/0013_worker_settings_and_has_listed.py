import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0012_drained_at"),
    ]

    operations = [
        migrations.AddField(
            model_name="worker",
            name="has_listed",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.CreateModel(
            name="WorkerSettings",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("url", models.CharField(blank=True, max_length=200)),
                ("values", models.JSONField(default=dict)),
                (
                    "pool",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="fleet.pool"),
                ),
            ],
            options={
                "verbose_name_plural": "worker settings",
                "constraints": [models.UniqueConstraint(fields=("pool", "url"), name="one_settings_a_worker")],
            },
        ),
    ]
