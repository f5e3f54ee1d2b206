import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0016_kinds_of_model"),
    ]

    operations = [
        migrations.AddField(
            model_name="model",
            name="discount_percent",
            field=models.PositiveSmallIntegerField(
                db_default=50, default=50, validators=[django.core.validators.MaxValueValidator(100)]
            ),
        ),
        migrations.AddField(
            model_name="pricechange",
            name="discount_percent",
            field=models.PositiveSmallIntegerField(
                db_default=50, default=50, validators=[django.core.validators.MaxValueValidator(100)]
            ),
        ),
        migrations.AddField(
            model_name="uptime",
            name="backlog_cost_nanos",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="uptime",
            name="slot_seconds",
            field=models.FloatField(db_default=0, default=0),
        ),
    ]
