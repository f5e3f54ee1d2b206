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
    ]
