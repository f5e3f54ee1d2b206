from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0009_no_lists_of_allowed_models"),
    ]

    operations = [
        migrations.AddField(
            model_name="organisation",
            name="never_queues",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
