from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("usage", "0014_search_by_client_id"),
    ]

    # Receipts come last, so that their lock is held for the least time.
    operations = [
        migrations.CreateModel(
            name="PoolUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("pool", models.CharField(blank=True, max_length=100)),
                ("service_tier", models.CharField(max_length=8)),
                ("slot_ms", models.BigIntegerField()),
                ("cost_nanos", models.BigIntegerField()),
                ("deferred_nanos", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("day", "pool", "service_tier"), name="one_use_a_pool_and_tier")
                ],
            },
        ),
        migrations.AddField(
            model_name="monthlycharge",
            name="service_tier",
            field=models.CharField(db_default="default", default="default", max_length=8),
        ),
        migrations.AddField(
            model_name="monthlycharge",
            name="discount_percent",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="receipt",
            name="batch_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="receipt",
            name="discount_percent",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="receipt",
            name="service_tier",
            field=models.CharField(
                choices=[("default", "Default"), ("flex", "Flex"), ("batch", "Batch")],
                db_default="default",
                default="default",
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="receipt",
            name="slot_ms",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AlterField(
            model_name="receipt",
            name="outcome",
            field=models.CharField(
                choices=[
                    ("completed", "Completed"),
                    ("hung_up", "Hung up"),
                    ("refused", "Refused"),
                    ("failed", "Failed"),
                    ("deferred", "Deferred"),
                ],
                max_length=16,
            ),
        ),
    ]
