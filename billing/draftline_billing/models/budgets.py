from django.db import models

from draftline_billing.models.wallets import Wallet

# A spender is any name that the taker of a hold gives, such as a key's. This one stands for all of a wallet's.
WHOLE_WALLET = ""


class Budget(models.Model):
    """A limit on what one spender, or a whole wallet, may spend in a UTC day, a UTC month or ever."""

    class Period(models.TextChoices):
        DAILY = "daily"
        MONTHLY = "monthly"
        TOTAL = "total"

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="budgets", db_index=False)
    spender = models.CharField(max_length=64, blank=True)
    period = models.CharField(max_length=8, choices=Period)
    limit_nanos = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["wallet", "spender"], name="one_budget_a_spender")]

    def __str__(self) -> str:
        return f"{self.period} budget of {self.spender or 'a wallet'}"


class Spend(models.Model):
    """The charges of the requests admitted on one UTC day. Always kept, so that a new budget counts earlier ones."""

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="spends", db_index=False)
    spender = models.CharField(max_length=64, blank=True)
    day = models.DateField()
    spent_nanos = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["wallet", "spender", "day"], name="one_spend_a_day")]

    def __str__(self) -> str:
        return f"spend of {self.day}"
