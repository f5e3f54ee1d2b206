"""Each code hands its terms to a campaign of its own.

This stands alone because PostgreSQL will not alter a table in the transaction that changed its foreign keys.
"""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def carry_over(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    campaigns = apps.get_model("billing", "Campaign").objects
    old_codes: Any = apps.get_model("billing", "PromoCode").objects  # with fields that the model no longer has
    for promo in old_codes.order_by("pk"):
        promo.campaign = campaigns.create(
            name=promo.code,
            amount_nanos=promo.amount_nanos,
            ends_at=promo.ends_at,
            max_redemptions=promo.max_redemptions,
            redeemed=promo.redeemed,
        )
        promo.save(update_fields=["campaign"])
        campaigns.filter(pk=promo.campaign.pk).update(created_at=promo.created_at)
        promo.redemptions.update(campaign=promo.campaign)


class Migration(migrations.Migration):
    dependencies = [("billing", "0004_campaigns")]
    operations = [migrations.RunPython(carry_over)]
