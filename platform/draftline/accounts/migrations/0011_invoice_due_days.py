from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0010_never_queues"),
    ]

    operations = [
        migrations.AddField(
            model_name="organisation",
            name="invoice_due_days",
            field=models.PositiveSmallIntegerField(db_default=30, default=30),
        ),
    ]
