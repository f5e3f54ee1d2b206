from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0005_kinds_of_earlier_credit"),
    ]

    operations = [
        migrations.AddField(
            model_name="news",
            name="events",
            field=models.JSONField(db_default={}, default=dict),
        ),
    ]
