import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notices", "0002_delivery_and_watches"),
        ("statements", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="notice",
            name="statement",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="statements.issued",
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="to_everyone",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
