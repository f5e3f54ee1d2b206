import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_key_limits"),
        ("billing", "0003_budgets_and_debt"),
        ("notices", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="BudgetWatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_on", models.DateField()),
                ("limit_nanos", models.PositiveBigIntegerField()),
                ("spent_nanos", models.PositiveBigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="LowBalanceWatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("threshold_nanos", models.PositiveBigIntegerField()),
                ("seen_entry_id", models.BigIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="notice",
            name="attempts",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="notice",
            name="delivery",
            field=models.CharField(
                choices=[
                    ("waiting", "Waiting to be mailed"),
                    ("sent", "Mailed"),
                    ("mail_off", "Not mailed: mail was off"),
                    ("no_address", "Not mailed: no verified address"),
                    ("failed", "Could not be mailed"),
                ],
                default="waiting",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="finished_addresses",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="notice",
            name="next_attempt_at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddIndex(
            model_name="notice",
            index=models.Index(
                condition=models.Q(("delivery", "waiting")), fields=["next_attempt_at"], name="notice_waiting"
            ),
        ),
        migrations.AddField(
            model_name="budgetwatch",
            name="budget",
            field=models.OneToOneField(
                db_constraint=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="billing.budget"
            ),
        ),
        migrations.AddField(
            model_name="lowbalancewatch",
            name="organisation",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.organisation"
            ),
        ),
    ]
