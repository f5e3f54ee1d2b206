import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0003_cards_for_promos"),
    ]

    operations = [
        migrations.AddField(
            model_name="autotopup",
            name="card_setup",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="payments.cardsetup",
            ),
        ),
        migrations.AddField(
            model_name="bookmark",
            name="check_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="cardsetup",
            name="is_forgotten",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="cardsetup",
            name="person",
            field=models.BigIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="customer",
            name="person",
            field=models.BigIntegerField(blank=True, db_index=True, null=True),
        ),
    ]
