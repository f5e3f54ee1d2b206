from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0007_first_prices"),
    ]

    operations = [
        migrations.AddField(
            model_name="pool",
            name="learnt_traits",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="pool",
            name="sealed_key",
            field=models.TextField(blank=True, db_default="", default="", editable=False),
        ),
        migrations.AddField(
            model_name="pool",
            name="share_cache",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="Take servers that ignore cache_salt. Organisations can then detect each other's prompts.",
            ),
        ),
        migrations.AddField(
            model_name="worker",
            name="cache_limit",
            field=models.PositiveIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="worker",
            name="cache_tested_at",
            field=models.DateTimeField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="drafts",
            field=models.BooleanField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="honours",
            field=models.JSONField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="leaks_prompts",
            field=models.BooleanField(blank=True, editable=False, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="pressed_readings",
            field=models.PositiveSmallIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="worker",
            name="sealed_former_key",
            field=models.TextField(blank=True, editable=False, null=True),
        ),
    ]
