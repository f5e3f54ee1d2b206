from django.db import models
from django.db.models import Q

from draftline.accounts.models import ApiKey, Organisation
from draftline_billing.prices import Price, Tokens


class Receipt(models.Model):
    """One admitted request, written in the transaction that settles it. It holds no prompt and no output."""

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        HUNG_UP = "hung_up", "Hung up"  # the client left: charged for what a worker had done
        REFUSED = "refused"  # the request was at fault: free
        FAILED = "failed"  # the platform was at fault: free

    request_id = models.CharField(max_length=64, unique=True)
    response_id = models.CharField(max_length=64)
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="receipts", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="receipts", db_index=False)
    # Names, not references: a receipt outlives the model and the pool.
    model = models.CharField(max_length=100)
    pool = models.CharField(max_length=100, blank=True)
    streamed = models.BooleanField(default=False)
    sampling = models.JSONField(default=dict)  # the numeric settings that the request gave

    outcome = models.CharField(max_length=16, choices=Outcome)
    finish_reason = models.CharField(max_length=32, blank=True)
    stopped_by = models.CharField(max_length=16, blank=True)
    error_code = models.CharField(max_length=32, blank=True)

    prompt_tokens = models.PositiveIntegerField(default=0)
    cached_tokens = models.PositiveIntegerField(default=0)
    completion_tokens = models.PositiveIntegerField(default=0)
    estimated = models.BooleanField(default=False)  # the counts are ours, as the worker had given none
    input_price_nanos = models.PositiveBigIntegerField()
    cached_input_price_nanos = models.PositiveBigIntegerField()
    output_price_nanos = models.PositiveBigIntegerField()
    cost_nanos = models.PositiveBigIntegerField(default=0)
    written_off_nanos = models.PositiveBigIntegerField(default=0)

    queue_ms = models.FloatField(null=True, blank=True)
    first_token_ms = models.FloatField(null=True, blank=True)
    # From the first token to the last, and the tokens that came in that time.
    decode_ms = models.FloatField(default=0)
    decode_tokens = models.PositiveIntegerField(default=0)

    speculation_mode = models.CharField(max_length=16, blank=True)  # blank where the worker did not say
    steps = models.PositiveIntegerField(default=0)
    drafted = models.PositiveIntegerField(default=0)
    accepted = models.PositiveIntegerField(default=0)

    admitted_at = models.DateTimeField()
    settled_at = models.DateTimeField()
    rolled_up = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="failed_requests_are_free", condition=Q(cost_nanos=0) | Q(outcome__in=["completed", "hung_up"])
            )
        ]
        indexes = [
            models.Index(fields=["organisation", "id"], name="receipt_by_organisation"),
            models.Index(fields=["key", "id"], name="receipt_by_key"),
            models.Index(fields=["organisation", "settled_at"], condition=Q(rolled_up=False), name="receipt_unrolled"),
        ]

    def __str__(self) -> str:
        return self.request_id

    @property
    def price(self) -> Price:
        return Price(self.input_price_nanos, self.cached_input_price_nanos, self.output_price_nanos)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.prompt_tokens, self.completion_tokens, self.cached_tokens)

    @property
    def tokens_per_second(self) -> float | None:
        return tokens_per_second(self.decode_tokens, self.decode_ms)

    @property
    def acceptance_length(self) -> float | None:
        return 1.0 if self.speculation_mode == "off" else acceptance_length(self.steps, self.accepted)


class Rollup(models.Model):
    """The sums of the receipts that were settled in one UTC minute, hour or day, for one key, model and pool."""

    class Period(models.TextChoices):
        MINUTE = "minute"
        HOUR = "hour"
        DAY = "day"

    period = models.CharField(max_length=8, choices=Period)
    starts_at = models.DateTimeField()
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="rollups", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="rollups")
    model = models.CharField(max_length=100)
    pool = models.CharField(max_length=100, blank=True)

    requests = models.BigIntegerField(default=0)
    errors = models.BigIntegerField(default=0)
    prompt_tokens = models.BigIntegerField(default=0)
    cached_tokens = models.BigIntegerField(default=0)
    completion_tokens = models.BigIntegerField(default=0)
    cost_nanos = models.BigIntegerField(default=0)
    written_off_nanos = models.BigIntegerField(default=0)
    decode_ms = models.FloatField(default=0)
    decode_tokens = models.BigIntegerField(default=0)
    steps = models.BigIntegerField(default=0)
    drafted = models.BigIntegerField(default=0)
    accepted = models.BigIntegerField(default=0)
    first_token_histogram = models.JSONField(default=dict)
    speed_histogram = models.JSONField(default=dict)

    class Meta:
        verbose_name = "roll-up"
        constraints = [
            models.UniqueConstraint(
                fields=["organisation", "period", "starts_at", "key", "model", "pool"], name="one_rollup_a_cell"
            )
        ]
        indexes = [models.Index(fields=["period", "starts_at"], name="rollup_by_time")]

    def __str__(self) -> str:
        return f"{self.period} from {self.starts_at:%Y-%m-%d %H:%M}"


class Retention(models.Model):
    """Its one row says how far back receipts are whole, which a later change of the setting cannot undo."""

    kept_from = models.DateTimeField()

    def __str__(self) -> str:
        return f"kept from {self.kept_from:%Y-%m-%d}"


def tokens_per_second(decode_tokens: int, decode_ms: float) -> float | None:
    return round(decode_tokens * 1000 / decode_ms, 2) if decode_tokens and decode_ms > 0 else None


def acceptance_length(steps: int, accepted: int) -> float | None:
    """Tokens for each verifying pass: the accepted drafts, and one token of the target's own."""
    return round(1 + accepted / steps, 3) if steps else None
