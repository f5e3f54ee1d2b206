from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("billing", "0005_a_campaign_for_each_code")]
    operations = [
        migrations.RemoveConstraint("promocode", "promo_gives_credit"),
        migrations.RemoveConstraint("promocode", "promo_within_its_limit"),
        migrations.RemoveConstraint("redemption", "one_redemption_a_wallet"),
        migrations.RemoveField("promocode", "amount_nanos"),
        migrations.RemoveField("promocode", "ends_at"),
        migrations.RemoveField("promocode", "max_redemptions"),
        migrations.AlterField(
            "promocode",
            "campaign",
            models.ForeignKey(on_delete=models.PROTECT, related_name="codes", to="billing.campaign"),
        ),
        migrations.AlterField(
            "redemption",
            "campaign",
            models.ForeignKey(on_delete=models.PROTECT, related_name="redemptions", to="billing.campaign"),
        ),
        migrations.AddConstraint(
            "redemption", models.UniqueConstraint(fields=["campaign", "wallet"], name="campaign_once_a_wallet")
        ),
        migrations.AddConstraint(
            "redemption",
            models.UniqueConstraint(
                fields=["campaign", "account_hash"],
                condition=~models.Q(account_hash=""),
                name="campaign_once_an_account",
            ),
        ),
        migrations.AddConstraint(
            "redemption",
            models.UniqueConstraint(
                fields=["campaign", "mailbox_hash"],
                condition=~models.Q(mailbox_hash=""),
                name="campaign_once_a_mailbox",
            ),
        ),
        migrations.AddConstraint(
            "redemption",
            models.UniqueConstraint(fields=["promo"], condition=models.Q(single_use=True), name="single_use_code_once"),
        ),
    ]
