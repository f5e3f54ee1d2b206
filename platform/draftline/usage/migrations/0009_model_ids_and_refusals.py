import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0008_allowed_models_by_id"),
        ("usage", "0008_unitemised"),
    ]

    operations = [
        migrations.CreateModel(
            name="Refusal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model_id", models.BigIntegerField()),
                ("model", models.CharField(blank=True, max_length=100)),
                ("request_id", models.CharField(max_length=64, unique=True)),
                ("route", models.CharField(max_length=64)),
                ("status", models.PositiveSmallIntegerField()),
                ("error_code", models.CharField(max_length=32)),
                ("cause", models.CharField(max_length=500)),
                ("refused_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="RefusalCount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model_id", models.BigIntegerField()),
                ("model", models.CharField(blank=True, max_length=100)),
                (
                    "period",
                    models.CharField(choices=[("minute", "Minute"), ("hour", "Hour"), ("day", "Day")], max_length=8),
                ),
                ("starts_at", models.DateTimeField()),
                ("count", models.BigIntegerField()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="attribution",
            name="one_attribution_a_cell",
        ),
        migrations.RemoveConstraint(
            model_name="rollup",
            name="one_rollup_a_cell",
        ),
        migrations.RemoveIndex(
            model_name="receipt",
            name="receipt_by_key_and_model",
        ),
        migrations.RemoveIndex(
            model_name="receipt",
            name="receipt_by_model",
        ),
        migrations.AddField(
            model_name="attribution",
            name="model_id",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="receipt",
            name="model_id",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="receipt",
            name="ran_out",
            field=models.CharField(blank=True, db_default="", default="", max_length=8),
        ),
        migrations.AddField(
            model_name="rollup",
            name="model_id",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddConstraint(
            model_name="attribution",
            constraint=models.UniqueConstraint(
                fields=("organisation", "period", "starts_on", "key", "model", "user", "tag", "model_id"),
                name="one_attribution_a_cell",
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("organisation", "period", "starts_at", "key", "model", "pool", "drafter", "model_id"),
                name="one_rollup_a_cell",
            ),
        ),
        migrations.AddField(
            model_name="refusal",
            name="key",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="accounts.apikey"
            ),
        ),
        migrations.AddField(
            model_name="refusal",
            name="organisation",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="refusals",
                to="accounts.organisation",
            ),
        ),
        migrations.AddField(
            model_name="refusalcount",
            name="key",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="accounts.apikey"
            ),
        ),
        migrations.AddField(
            model_name="refusalcount",
            name="organisation",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="refusal_counts",
                to="accounts.organisation",
            ),
        ),
        migrations.AddIndex(
            model_name="refusal",
            index=models.Index(fields=["organisation", "id"], name="refusal_by_organisation"),
        ),
        migrations.AddConstraint(
            model_name="refusalcount",
            constraint=models.UniqueConstraint(
                fields=("organisation", "period", "starts_at", "key", "model_id", "model"),
                name="one_refusal_count_a_cell",
            ),
        ),
    ]
