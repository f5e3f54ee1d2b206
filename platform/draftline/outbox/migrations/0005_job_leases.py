from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("notices", "0004_to_one_person")]

    operations = [
        migrations.CreateModel(
            name="JobLease",
            fields=[
                ("job", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("holder", models.CharField(max_length=32)),
                ("ends_at", models.DateTimeField()),
            ],
        ),
    ]
