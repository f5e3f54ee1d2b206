from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0007_tokens_and_unsent_mail"),
    ]

    operations = [
        migrations.AlterField(
            model_name="apikey",
            name="allowed_models",
            field=models.JSONField(blank=True, default=dict),
        ),
    ]
