import django.db.models.expressions
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0009_kinds_of_credit"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="wallet",
            name="wallet_covers_its_holds",
        ),
        migrations.AddField(
            model_name="wallet",
            name="credit_line_nanos",
            field=models.PositiveBigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="wallet",
            name="is_invoiced",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="wallet",
            name="is_stopped",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="wallet",
            name="past_line_nanos",
            field=models.PositiveBigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="wallet",
            name="rent_nanos",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AlterField(
            model_name="ledgerentry",
            name="kind",
            field=models.CharField(
                choices=[
                    ("grant", "Grant"),
                    ("charge", "Charge"),
                    ("expiry", "Expiry"),
                    ("revocation", "Revocation"),
                    ("refund", "Refund"),
                    ("dispute", "Dispute"),
                    ("rent", "Rent"),
                    ("rounding", "Rounding"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="wallet",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    (
                        "balance_nanos__gte",
                        django.db.models.expressions.CombinedExpression(
                            django.db.models.expressions.CombinedExpression(
                                django.db.models.expressions.CombinedExpression(
                                    models.F("reserved_nanos"), "-", models.F("taken_back_nanos")
                                ),
                                "-",
                                models.F("credit_line_nanos"),
                            ),
                            "-",
                            models.F("past_line_nanos"),
                        ),
                    ),
                    ("reserved_nanos__gte", 0),
                ),
                name="wallet_covers_its_holds",
            ),
        ),
    ]
