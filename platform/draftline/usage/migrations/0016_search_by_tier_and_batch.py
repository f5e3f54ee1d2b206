from django.db import migrations, models

from draftline_billing.indexing import AddIndexWhileServing, AddUniqueWhileServing


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("usage", "0015_service_tiers")]

    operations = [
        AddIndexWhileServing(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("service_tier", "default"), _negated=True),
                fields=["organisation", "service_tier", "id"],
                name="receipt_by_tier",
            ),
        ),
        AddIndexWhileServing(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("batch_id", ""), _negated=True),
                fields=["organisation", "batch_id", "id"],
                name="receipt_by_batch",
            ),
        ),
        AddUniqueWhileServing(
            model_name="monthlycharge",
            constraint=models.UniqueConstraint(
                fields=(
                    *("organisation", "month", "key", "model", "service_tier", "discount_percent"),
                    *("input_price_nanos", "cached_input_price_nanos", "output_price_nanos"),
                ),
                name="one_charge_a_tier_and_price",
            ),
        ),
    ]
