from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("usage", "0014_search_by_client_id"),
    ]

    operations = [
        migrations.AddField(
            model_name="receipt",
            name="batch_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="receipt",
            name="discount_percent",
            field=models.PositiveSmallIntegerField(db_default=0, default=0),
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
            field=models.PositiveBigIntegerField(db_default=0, default=0),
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
