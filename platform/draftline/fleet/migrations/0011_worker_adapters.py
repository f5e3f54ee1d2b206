from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0010_who_chose_each_context"),
    ]

    operations = [
        migrations.AddField(
            model_name="worker",
            name="adapters",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="is_down",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
    ]
