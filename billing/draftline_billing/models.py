"""Billing's tables. Read them freely; change money only through the functions of this package."""

from datetime import UTC, datetime

from django.db import models
from django.db.models import F, Q

from draftline_billing import stripe_mode

# A spender is any name that the taker of a hold gives, such as a key's. This one stands for all of a wallet's.
WHOLE_WALLET = ""
_NEVER = datetime.max.replace(tzinfo=UTC)


class Wallet(models.Model):
    """An organisation's running totals. Its row lock guards its grants, holds, budgets and ledger."""

    balance_nanos = models.BigIntegerField(default=0)
    reserved_nanos = models.BigIntegerField(default=0)
    spent_nanos = models.BigIntegerField(default=0)
    debt_nanos = models.PositiveBigIntegerField(default=0)  # what was taken when no grant had any left
    # All that refunds and disputes have ever taken. It bounds how far holds can exceed the balance.
    taken_back_nanos = models.PositiveBigIntegerField(default=0)
    rent_nanos = models.BigIntegerField(default=0, db_default=0)  # all the rent so far, which `spent_nanos` leaves out
    credit_line_nanos = models.PositiveBigIntegerField(default=0, db_default=0)  # how far below zero holds may go
    # How far past the line it has been put by rent, an invoice's rounding or a lowered line. No hold adds to this.
    past_line_nanos = models.PositiveBigIntegerField(default=0, db_default=0)
    is_invoiced = models.BooleanField(default=False, db_default=False)  # it has had a line or paid rent
    is_stopped = models.BooleanField(default=False, db_default=False)  # for an overdue invoice: it gets no new hold

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="wallet_covers_its_holds",
                condition=Q(
                    reserved_nanos__gte=0,
                    balance_nanos__gte=F("reserved_nanos")
                    - F("taken_back_nanos")
                    - F("credit_line_nanos")
                    - F("past_line_nanos"),
                ),
            )
        ]

    def __str__(self) -> str:
        return f"wallet {self.pk}"

    @property
    def available_nanos(self) -> int:
        return self.balance_nanos + self.credit_line_nanos - self.reserved_nanos

    @property
    def uncovered_nanos(self) -> int:
        """The least `past_line_nanos` with which it passes the database's check."""
        return max(0, -self.available_nanos - self.taken_back_nanos)


class Grant(models.Model):
    """Credit from one source, spent until none is left or it expires."""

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
        return self.is_play_money and stripe_mode.voids_test_credit()

    @property
    def ends_at(self) -> datetime:
        return self.revoked_at or self.expires_at or _NEVER

    def has_ended(self, moment: datetime) -> bool:
        return self.ends_at <= moment

    def spending_order(self) -> tuple[datetime, bool, int]:
        """The key that sorts grants for spending: soonest expiry, then free credit before paid, then the oldest."""
        return self.ends_at, self.source == Grant.Source.PURCHASE, self.pk


class LedgerEntry(models.Model):
    """One movement of a balance. Triggers in the database refuse to change or delete it."""

    class Kind(models.TextChoices):
        GRANT = "grant"
        CHARGE = "charge"
        EXPIRY = "expiry"
        REVOCATION = "revocation"  # positive if it voids the debt that a test card left
        REFUND = "refund"  # of a purchase; positive if the refund then failed
        DISPUTE = "dispute"  # positive if the dispute was then won
        RENT = "rent"
        ROUNDING = "rounding"  # of an invoice, to whole cents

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


class Spend(models.Model):
    """The charges of the requests admitted on one UTC day. Always kept, so that a new budget counts earlier ones."""

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="spends", db_index=False)
    spender = models.CharField(max_length=64, blank=True)
    day = models.DateField()
    spent_nanos = models.PositiveBigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["wallet", "spender", "day"], name="one_spend_a_day")]


class Campaign(models.Model):
    """An offer of credit, and its terms. Its row lock guards its codes and redemptions too."""

    name = models.CharField(max_length=100)
    amount_nanos = models.BigIntegerField()
    starts_at = models.DateTimeField(null=True, blank=True)
    ends_at = models.DateTimeField(null=True, blank=True)
    max_redemptions = models.PositiveIntegerField(null=True, blank=True)
    credit_days = models.PositiveIntegerField(null=True, blank=True)  # how long the credit lasts once redeemed
    new_organisations_only = models.BooleanField(default=False)  # those that have never had a grant
    max_per_network = models.PositiveIntegerField(null=True, blank=True)
    max_per_domain = models.PositiveIntegerField(null=True, blank=True)
    needs_card = models.BooleanField(default=False, db_default=False)
    needs_github = models.BooleanField(default=False, db_default=False)
    single_use = models.BooleanField(default=False)  # a batch of codes, instead of one that is shared
    enabled = models.BooleanField(default=True)
    redeemed = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.CheckConstraint(name="campaign_gives_credit", condition=Q(amount_nanos__gt=0)),
            models.CheckConstraint(
                name="campaign_within_its_limit",
                condition=Q(max_redemptions__isnull=True) | Q(redeemed__lte=F("max_redemptions")),
            ),
        ]

    def __str__(self) -> str:
        return self.name


class PromoCode(models.Model):
    campaign = models.ForeignKey(Campaign, models.PROTECT, related_name="codes")
    code = models.CharField(max_length=64, unique=True)  # as `promo_codes.normalise` leaves it
    enabled = models.BooleanField(default=True)
    redeemed = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.code


class Redemption(models.Model):
    """One wallet's use of a code, with what the campaign's limits count."""

    campaign = models.ForeignKey(Campaign, models.PROTECT, related_name="redemptions")
    promo = models.ForeignKey(PromoCode, models.PROTECT, related_name="redemptions")
    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="redemptions")
    grant = models.OneToOneField(Grant, models.PROTECT, related_name="redemption")
    # The fields of a `promo_codes.Redeemer`.
    account_hash = models.CharField(max_length=64, blank=True)
    mailbox_hash = models.CharField(max_length=64, blank=True)
    network = models.CharField(max_length=50, blank=True, default="", db_default="")
    domain = models.CharField(max_length=253, blank=True, default="", db_default="")
    card = models.CharField(max_length=100, blank=True, default="", db_default="")
    github = models.CharField(max_length=64, blank=True, default="", db_default="")
    single_use = models.BooleanField(default=False)  # the campaign's, copied because a constraint sees one table

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["campaign", "wallet"], name="campaign_once_a_wallet"),
            models.UniqueConstraint(
                fields=["campaign", "account_hash"], condition=~Q(account_hash=""), name="campaign_once_an_account"
            ),
            models.UniqueConstraint(
                fields=["campaign", "mailbox_hash"], condition=~Q(mailbox_hash=""), name="campaign_once_a_mailbox"
            ),
            models.UniqueConstraint(fields=["promo"], condition=Q(single_use=True), name="single_use_code_once"),
        ]
        indexes = [
            models.Index(fields=[trait, "campaign"], name=f"redemption_by_{trait}")
            for trait in ("network", "domain", "card", "github")
        ]


class WaitingCode(models.Model):
    """A code that came with a sign-up, kept until its person may redeem it. It may well be a wrong one."""

    wallet = models.OneToOneField(Wallet, models.CASCADE, related_name="+")
    code = models.CharField(max_length=64)
    needs = models.CharField(max_length=16, blank=True, default="", db_default="")  # it was tried: "card" or "github"


class WrongGuess(models.Model):
    """A promo code that was tried and does not exist, counted against a wallet or a network."""

    guesser = models.CharField(max_length=100)
    expires_at = models.DateTimeField(db_index=True)  # when it stops counting

    class Meta:
        indexes = [models.Index(fields=["guesser", "expires_at"], name="wrong_guess_by_guesser")]
