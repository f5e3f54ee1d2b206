import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0009_no_lists_of_allowed_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("public_id", models.CharField(max_length=40, unique=True)),
                ("endpoint", models.CharField(max_length=64)),
                ("metadata", models.JSONField(blank=True, null=True)),
                ("tag", models.CharField(blank=True, max_length=64)),
                ("input_file_id", models.CharField(max_length=40)),
                ("input_filename", models.CharField(max_length=255)),
                ("output_file_id", models.CharField(blank=True, max_length=40)),
                ("error_file_id", models.CharField(blank=True, max_length=40)),
                ("results_life", models.DurationField()),
                ("model", models.CharField(blank=True, max_length=100)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("validating", "Validating"),
                            ("in_progress", "In Progress"),
                            ("finalizing", "Finalizing"),
                            ("cancelling", "Cancelling"),
                            ("failed", "Failed"),
                            ("completed", "Completed"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="validating",
                        max_length=16,
                    ),
                ),
                ("errors", models.JSONField(blank=True, default=list)),
                ("waiting_code", models.CharField(blank=True, max_length=32)),
                ("waiting_message", models.TextField(blank=True)),
                ("total", models.PositiveIntegerField(default=0)),
                ("completed", models.PositiveIntegerField(default=0)),
                ("failed", models.PositiveIntegerField(default=0)),
                ("longest_line", models.PositiveIntegerField(default=0)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("cost_nanos", models.PositiveBigIntegerField(default=0)),
                ("prompt_tokens", models.PositiveBigIntegerField(default=0)),
                ("cached_tokens", models.PositiveBigIntegerField(default=0)),
                ("completion_tokens", models.PositiveBigIntegerField(default=0)),
                ("reasoning_tokens", models.PositiveBigIntegerField(default=0)),
                ("slot_ms", models.PositiveBigIntegerField(default=0)),
                ("lines_per_second", models.FloatField(default=0)),
                ("paced_lines", models.PositiveIntegerField(default=0)),
                ("paced_at", models.DateTimeField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("in_progress_at", models.DateTimeField(blank=True, null=True)),
                ("finalizing_at", models.DateTimeField(blank=True, null=True)),
                ("cancelling_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "key",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="accounts.apikey"
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="batches",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "batches",
            },
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("custom_id", models.CharField(max_length=512)),
                ("body", models.BinaryField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("answered", "Answered"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("dropped", "Dropped"),
                        ],
                        default="open",
                        max_length=16,
                    ),
                ),
                ("request_id", models.CharField(blank=True, max_length=64)),
                ("due_at", models.DateTimeField()),
                ("gave_way", models.PositiveSmallIntegerField(default=0)),
                ("failures", models.PositiveSmallIntegerField(default=0)),
                ("least_nanos", models.PositiveBigIntegerField(default=0)),
                ("status_code", models.PositiveSmallIntegerField(default=0)),
                ("answer", models.BinaryField(default=b"")),
                (
                    "batch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="lines",
                        to="batches.batch",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="batch",
            index=models.Index(fields=["organisation", "id"], name="batch_by_organisation"),
        ),
        migrations.AddIndex(
            model_name="batch",
            index=models.Index(fields=["status", "id"], name="batch_by_status"),
        ),
        migrations.AddIndex(
            model_name="batch",
            index=models.Index(condition=models.Q(("size__gt", 0)), fields=["ended_at"], name="batch_with_lines"),
        ),
        migrations.AddIndex(
            model_name="line",
            index=models.Index(fields=["batch", "state", "number"], name="line_by_state"),
        ),
    ]
