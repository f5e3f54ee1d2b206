from django.db import migrations, models

import draftline.fleet.traits


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0015_embedded_pools_of_the_first_release"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="worker",
            name="one_embedded_worker",
        ),
        migrations.AddField(
            model_name="pool",
            name="dimensions",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="pool",
            name="image_tokens",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="pool",
            name="kind",
            field=models.CharField(
                db_default="generation",
                default="generation",
                max_length=16,
                validators=[draftline.fleet.traits.validate_kind],
            ),
        ),
        migrations.AddConstraint(
            model_name="worker",
            constraint=models.UniqueConstraint(
                condition=models.Q(("embedded", True)), fields=("pool",), name="one_embedded_worker_a_pool"
            ),
        ),
    ]
