import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0009_no_lists_of_allowed_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="File",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("public_id", models.CharField(max_length=40, unique=True)),
                ("filename", models.CharField(max_length=255)),
                (
                    "purpose",
                    models.CharField(choices=[("batch", "Batch"), ("batch_output", "Batch Output")], max_length=16),
                ),
                ("size", models.PositiveBigIntegerField()),
                ("is_published", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="files", to="accounts.organisation"
                    ),
                ),
            ],
        ),
    ]
