from django.db import migrations, models


def key() -> "models.BigAutoField[int, int]":
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    dependencies = [("billing", "0003_budgets_and_debt")]
    operations = [
        migrations.CreateModel(
            name="Campaign",
            fields=[
                ("id", key()),
                ("name", models.CharField(max_length=100)),
                ("amount_nanos", models.BigIntegerField()),
                ("starts_at", models.DateTimeField(blank=True, null=True)),
                ("ends_at", models.DateTimeField(blank=True, null=True)),
                ("max_redemptions", models.PositiveIntegerField(blank=True, null=True)),
                ("credit_days", models.PositiveIntegerField(blank=True, null=True)),
                ("new_organisations_only", models.BooleanField(default=False)),
                ("single_use", models.BooleanField(default=False)),
                ("enabled", models.BooleanField(default=True)),
                ("redeemed", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(condition=models.Q(amount_nanos__gt=0), name="campaign_gives_credit"),
                    models.CheckConstraint(
                        condition=models.Q(max_redemptions__isnull=True)
                        | models.Q(redeemed__lte=models.F("max_redemptions")),
                        name="campaign_within_its_limit",
                    ),
                ]
            },
        ),
        migrations.CreateModel(
            name="WaitingCode",
            fields=[
                ("id", key()),
                ("code", models.CharField(max_length=64)),
                ("wallet", models.OneToOneField(on_delete=models.CASCADE, related_name="+", to="billing.wallet")),
            ],
        ),
        migrations.CreateModel(
            name="WrongGuess",
            fields=[
                ("id", key()),
                ("guesser", models.CharField(max_length=100)),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={"indexes": [models.Index(fields=["guesser", "expires_at"], name="wrong_guess_by_guesser")]},
        ),
        migrations.AddField(
            "promocode",
            "campaign",
            models.ForeignKey(null=True, on_delete=models.PROTECT, related_name="codes", to="billing.campaign"),
        ),
        migrations.AddField("promocode", "enabled", models.BooleanField(default=True)),
        migrations.AddField(
            "redemption",
            "campaign",
            models.ForeignKey(null=True, on_delete=models.PROTECT, related_name="redemptions", to="billing.campaign"),
        ),
        migrations.AddField("redemption", "account_hash", models.CharField(blank=True, max_length=64)),
        migrations.AddField("redemption", "mailbox_hash", models.CharField(blank=True, max_length=64)),
        migrations.AddField("redemption", "single_use", models.BooleanField(default=False)),
    ]
