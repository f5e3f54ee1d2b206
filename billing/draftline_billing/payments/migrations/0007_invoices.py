import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0010_credit_lines"),
        ("payments", "0006_events_of_news"),
    ]

    operations = [
        migrations.AlterField(
            model_name="payment",
            name="kind",
            field=models.CharField(
                choices=[("checkout", "Checkout"), ("auto", "Auto top-up"), ("invoice", "Invoice")], max_length=16
            ),
        ),
        migrations.CreateModel(
            name="Invoice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("month", models.DateField()),
                ("number", models.CharField(max_length=40, unique=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("draft", "Not sent yet"),
                            ("open", "Open"),
                            ("paid", "Paid"),
                            ("covered", "Covered by credit"),
                            ("void", "Void"),
                        ],
                        db_index=True,
                        default="draft",
                        max_length=8,
                    ),
                ),
                ("requests_nanos", models.BigIntegerField()),
                ("rent_nanos", models.BigIntegerField()),
                ("other_nanos", models.BigIntegerField()),
                ("rounding_nanos", models.BigIntegerField()),
                ("earlier_nanos", models.BigIntegerField()),
                ("last_entry_id", models.BigIntegerField()),
                ("paid_nanos", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField()),
                ("due_days", models.PositiveSmallIntegerField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("reference", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("bill_to", models.TextField(blank=True)),
                ("stripe_id", models.CharField(blank=True, max_length=255)),
                ("reversals", models.PositiveIntegerField(default=0)),
                ("is_outdated", models.BooleanField(default=False)),
                ("url", models.TextField(blank=True)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("problem", models.CharField(blank=True, max_length=300)),
                ("check_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                (
                    "customer",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="invoices",
                        to="payments.customer",
                    ),
                ),
                (
                    "wallet",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="invoices",
                        to="billing.wallet",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="event",
            name="invoice",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="events",
                to="payments.invoice",
            ),
        ),
        migrations.CreateModel(
            name="InvoicePayment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "method",
                    models.CharField(
                        choices=[("stripe", "Through Stripe"), ("recorded", "Recorded by staff")], max_length=16
                    ),
                ),
                ("note", models.CharField(blank=True, max_length=100)),
                (
                    "grant",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="invoice_payment", to="billing.grant"
                    ),
                ),
                (
                    "invoice",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="payments", to="payments.invoice"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="invoice",
            constraint=models.UniqueConstraint(fields=("wallet", "month"), name="one_invoice_a_month"),
        ),
    ]
