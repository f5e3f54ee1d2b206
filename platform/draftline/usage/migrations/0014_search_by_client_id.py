from django.db import migrations, models

from draftline_billing.indexing import AddIndexWhileServing


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("usage", "0013_idempotency_and_client_ids")]

    operations = [
        AddIndexWhileServing(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("client_request_id", ""), _negated=True),
                fields=["organisation", "client_request_id", "id"],
                name="receipt_by_client_id",
            ),
        ),
    ]
