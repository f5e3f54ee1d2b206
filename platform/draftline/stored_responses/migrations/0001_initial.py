import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0009_no_lists_of_allowed_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="Store",
            fields=[
                (
                    "organisation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="accounts.organisation",
                    ),
                ),
                ("days", models.PositiveSmallIntegerField(default=30, null=True)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("kept_from", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="StoredTurn",
            fields=[
                ("request_id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("earlier_id", models.CharField(blank=True, max_length=64)),
                ("items", models.BinaryField()),
                ("response", models.BinaryField()),
                ("size", models.PositiveIntegerField()),
                ("created_at", models.DateTimeField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stored_turns",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["organisation", "created_at"], name="stored_turn_by_age")],
            },
        ),
    ]
