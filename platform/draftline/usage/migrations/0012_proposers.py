from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("usage", "0011_itemise_earlier_receipts")]
    operations = [migrations.AddField("receipt", "proposers", models.JSONField(blank=True, null=True))]
