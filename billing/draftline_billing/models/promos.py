from django.db import models
from django.db.models import F, Q

from draftline_billing.models.wallets import Grant, Wallet


class PromoCode(models.Model):
    code = models.CharField(max_length=64, unique=True)  # as `promos.normalise` leaves it
    amount_nanos = models.BigIntegerField()
    max_redemptions = models.PositiveIntegerField(null=True, blank=True)
    redeemed = models.PositiveIntegerField(default=0)
    ends_at = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.CheckConstraint(name="promo_gives_credit", condition=Q(amount_nanos__gt=0)),
            models.CheckConstraint(
                name="promo_within_its_limit",
                condition=Q(max_redemptions__isnull=True) | Q(redeemed__lte=F("max_redemptions")),
            ),
        ]

    def __str__(self) -> str:
        return self.code


class Redemption(models.Model):
    promo = models.ForeignKey(PromoCode, models.PROTECT, related_name="redemptions")
    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="redemptions")
    grant = models.OneToOneField(Grant, models.PROTECT, related_name="redemption")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["promo", "wallet"], name="one_redemption_a_wallet")]

    def __str__(self) -> str:
        return f"redemption {self.pk}"
