from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("usage", "0017_charges_by_tier"),
    ]

    operations = [
        migrations.AddField(
            model_name="receipt",
            name="price_basis",
            field=models.CharField(
                choices=[("list", "List"), ("contract", "Contract"), ("rent", "Rent")],
                db_default="list",
                default="list",
                max_length=8,
            ),
        ),
    ]
