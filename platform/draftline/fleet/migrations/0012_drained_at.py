from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0011_worker_adapters"),
    ]

    operations = [
        migrations.AddField(
            model_name="worker",
            name="drained_at",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
    ]
