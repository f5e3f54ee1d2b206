from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("traffic", "0001_kept_traffic"),
    ]

    operations = [
        migrations.AddField(
            model_name="exchange",
            name="model_id",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
    ]
