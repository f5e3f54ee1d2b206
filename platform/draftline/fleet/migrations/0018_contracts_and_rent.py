import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0011_invoice_due_days"),
        ("fleet", "0017_discounts"),
    ]

    operations = [
        migrations.AddField(
            model_name="pool",
            name="rent_nanos",
            field=models.PositiveBigIntegerField(blank=True, null=True),
        ),
        migrations.CreateModel(
            name="Contract",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField(blank=True, null=True)),
                ("percent_off", models.PositiveSmallIntegerField(blank=True, null=True)),
                ("input_price_nanos", models.PositiveBigIntegerField(blank=True, null=True)),
                ("cached_input_price_nanos", models.PositiveBigIntegerField(blank=True, null=True)),
                ("output_price_nanos", models.PositiveBigIntegerField(blank=True, null=True)),
                (
                    "model",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="fleet.model",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contracts",
                        to="accounts.organisation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RentedHour",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pool", models.CharField(max_length=100)),
                ("starts_at", models.DateTimeField()),
                ("price_nanos", models.PositiveBigIntegerField()),
                ("gpu_ms", models.BigIntegerField(default=0)),
                ("slot_ms", models.BigIntegerField(default=0)),
                ("busy_slot_ms", models.BigIntegerField(default=0)),
                ("cost_nanos", models.BigIntegerField(default=0)),
                ("charged_at", models.DateTimeField(blank=True, null=True)),
                (
                    "organisation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="rented_hours",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["organisation", "charged_at"], name="rent_by_organisation")],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("charged_at", None)),
                        fields=("organisation", "pool", "starts_at", "price_nanos"),
                        name="one_uncharged_hour",
                    )
                ],
            },
        ),
    ]
