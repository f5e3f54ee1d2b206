from datetime import UTC, datetime

from django.db import models
from django.db.models import F, Q

from draftline_billing import play_money

_NEVER = datetime.max.replace(tzinfo=UTC)


class Wallet(models.Model):
    """Running totals of the rows below. Its row lock guards all of them."""

    balance_nanos = models.BigIntegerField(default=0)
    reserved_nanos = models.BigIntegerField(default=0)
    spent_nanos = models.BigIntegerField(default=0)
    debt_nanos = models.PositiveBigIntegerField(default=0)  # what was taken when no grant had any left
    # All that refunds and disputes have ever taken. It bounds how far holds can exceed the balance.
    taken_back_nanos = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="wallet_covers_its_holds",
                condition=Q(reserved_nanos__gte=0, balance_nanos__gte=F("reserved_nanos") - F("taken_back_nanos")),
            )
        ]

    def __str__(self) -> str:
        return f"wallet {self.pk}"

    @property
    def available_nanos(self) -> int:
        return self.balance_nanos - self.reserved_nanos


class Grant(models.Model):
    class Source(models.TextChoices):
        PROMO = "promo"
        PURCHASE = "purchase"
        ADMIN = "admin"

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="grants")
    source = models.CharField(max_length=16, choices=Source)
    description = models.CharField(max_length=200, blank=True)
    amount_nanos = models.BigIntegerField()
    remaining_nanos = models.BigIntegerField()
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    refunded_nanos = models.PositiveBigIntegerField(default=0)
    disputed_nanos = models.PositiveBigIntegerField(default=0)
    # It gives back what a request was charged, so it has the source of the credit that paid, and is no new payment.
    is_request_refund = models.BooleanField(default=False, db_default=False)
    # Of a refund of promo credit: the grant that the code gave, however many refunds ago.
    refund_of = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="refunds")
    is_play_money = models.BooleanField(default=False, db_default=False)  # it came from a test card

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="grant_remainder_in_range",
                condition=Q(amount_nanos__gt=0, remaining_nanos__gte=0, remaining_nanos__lte=F("amount_nanos")),
            )
        ]
        indexes = [
            models.Index(fields=["wallet"], condition=Q(remaining_nanos__gt=0), name="grant_unspent"),
            models.Index(fields=["expires_at"], condition=Q(remaining_nanos__gt=0), name="grant_unspent_expiry"),
        ]

    def __str__(self) -> str:
        return f"grant {self.pk}"

    @property
    def is_purchase(self) -> bool:
        return self.source == Grant.Source.PURCHASE and not self.is_request_refund

    @property
    def is_void(self) -> bool:
        return self.is_play_money and play_money.is_void()

    @property
    def ends_at(self) -> datetime:
        return self.revoked_at or self.expires_at or _NEVER

    def has_ended(self, moment: datetime) -> bool:
        return self.ends_at <= moment

    def spending_order(self) -> tuple[datetime, bool, int]:
        """The soonest expiry first, then free credit before paid, then the oldest."""
        return self.ends_at, self.source == Grant.Source.PURCHASE, self.pk


class LedgerEntry(models.Model):
    """One movement of a balance. Triggers in the database refuse to change or delete it."""

    class Kind(models.TextChoices):
        GRANT = "grant"
        CHARGE = "charge"
        EXPIRY = "expiry"
        REVOCATION = "revocation"  # positive if it voids the debt that play money left
        REFUND = "refund"  # of a purchase; positive if the refund then failed
        DISPUTE = "dispute"  # positive if the dispute was then won

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="entries", db_index=False)
    kind = models.CharField(max_length=16, choices=Kind)
    amount_nanos = models.BigIntegerField()  # negative when it takes credit
    balance_after_nanos = models.BigIntegerField()
    idempotency_key = models.CharField(max_length=200, unique=True)
    description = models.CharField(max_length=200, blank=True)
    # [[grant id, nanos], ...]: how the entry moved each grant's remainder. The rest moved the wallet's debt.
    grant_shares = models.JSONField(default=list)
    created_at = models.DateTimeField()

    class Meta:
        verbose_name_plural = "ledger entries"
        constraints = [models.CheckConstraint(name="ledger_entry_moves_money", condition=~Q(amount_nanos=0))]
        indexes = [
            models.Index(fields=["wallet", "id"], name="ledger_by_wallet"),
            models.Index(fields=["wallet", "created_at"], name="ledger_by_time"),
            models.Index(fields=["wallet", "id"], condition=~Q(kind="charge"), name="ledger_without_charges"),
        ]

    def __str__(self) -> str:
        return self.idempotency_key


class Hold(models.Model):
    """Credit set aside for one running request. Closing it deletes the row, so the table stays small.

    A hold whose lease ran out reserves nothing. Its row stays, marked, until the request has been written off.
    """

    id = models.CharField(primary_key=True, max_length=64)  # the request's id
    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="holds")
    spender = models.CharField(max_length=64, blank=True)  # whose budget it counts against
    amount_nanos = models.BigIntegerField()
    used_nanos = models.BigIntegerField(default=0)  # what the request had cost when it last reported
    # The taker's own notes, for whoever has to write the request off. Billing does not read them.
    notes = models.JSONField(default=dict)
    created_at = models.DateTimeField()
    lease_ends_at = models.DateTimeField()
    lapsed = models.BooleanField(default=False)

    class Meta:
        constraints = [models.CheckConstraint(name="hold_not_negative", condition=Q(amount_nanos__gte=0))]

    def __str__(self) -> str:
        return self.id
