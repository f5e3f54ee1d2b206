"""The tables of usage: receipts, their roll-ups and monthly sums, refusals, idempotency keys and the audit's runs."""

from django.db import models
from django.db.models import Q

from draftline.accounts.models import ApiKey, Organisation
from draftline_billing.prices import Price, Tokens

# A query must repeat the condition of a partial index to use it.
HAS_USER, HAS_CLIENT_ID, IS_UNUSUAL = ~Q(user=""), ~Q(client_request_id=""), ~Q(outcome="completed")
IS_SPARE, IS_IN_BATCH = ~Q(service_tier="default"), ~Q(batch_id="")


class Receipt(models.Model):
    """One admitted request, written in the transaction that settles it. It holds no prompt and no output."""

    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        HUNG_UP = "hung_up", "Hung up"  # the client left: charged for what a worker had done
        REFUSED = "refused"  # the request was at fault: free
        FAILED = "failed"  # the platform was at fault: free
        DEFERRED = "deferred"  # a batch line gave way, or had to wait, and may run again: free

    class Tier(models.TextChoices):
        DEFAULT = "default"
        FLEX = "flex"
        BATCH = "batch"

    class PriceBasis(models.TextChoices):
        LIST = "list"
        CONTRACT = "contract"
        RENT = "rent"  # it ran on a rented pool, so its prices are 0

    request_id = models.CharField(max_length=64, unique=True)
    response_id = models.CharField(max_length=64)
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="receipts", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="receipts", db_index=False)
    # No references: a receipt outlives the model and the pool. The names are those of the time.
    model_id = models.BigIntegerField(default=0, db_default=0)
    model = models.CharField(max_length=100)
    pool = models.CharField(max_length=100, blank=True)
    streamed = models.BooleanField(default=False)
    sampling = models.JSONField(default=dict)  # the settings that were in force
    user = models.CharField(max_length=512, blank=True, default="", db_default="")  # the client's own end user
    # From headers.
    tag = models.CharField(max_length=64, blank=True, default="", db_default="")
    client_request_id = models.CharField(max_length=512, blank=True, default="", db_default="")
    service_tier = models.CharField(max_length=8, choices=Tier, default=Tier.DEFAULT.value, db_default="default")
    batch_id = models.CharField(max_length=40, blank=True, default="", db_default="")  # its public one

    outcome = models.CharField(max_length=16, choices=Outcome)
    finish_reason = models.CharField(max_length=32, blank=True)
    stopped_by = models.CharField(max_length=16, blank=True)
    # With `stopped_by` "credit": "balance", "budget" (the key's) or "cap" (the organisation's), where that is known.
    ran_out = models.CharField(max_length=8, blank=True, default="", db_default="")
    error_code = models.CharField(max_length=32, blank=True)

    prompt_tokens = models.PositiveIntegerField(default=0)
    cached_tokens = models.PositiveIntegerField(default=0)
    completion_tokens = models.PositiveIntegerField(default=0)
    reasoning_tokens = models.PositiveIntegerField(default=0, db_default=0)  # a part of those
    estimated = models.BooleanField(default=False)  # the counts are ours, as the worker had given none
    input_price_nanos = models.PositiveBigIntegerField()
    cached_input_price_nanos = models.PositiveBigIntegerField()
    output_price_nanos = models.PositiveBigIntegerField()
    # This and `slot_ms` are signed because PostgreSQL would read every receipt, under a lock, to add a CHECK.
    discount_percent = models.SmallIntegerField(default=0, db_default=0)  # already taken off those prices
    price_basis = models.CharField(max_length=8, choices=PriceBasis, default=PriceBasis.LIST.value, db_default="list")
    cost_nanos = models.PositiveBigIntegerField(default=0)
    written_off_nanos = models.PositiveBigIntegerField(default=0)

    queue_ms = models.FloatField(null=True, blank=True)
    first_token_ms = models.FloatField(null=True, blank=True)
    slot_ms = models.BigIntegerField(default=0, db_default=0)  # its time on a worker, times the slots it took
    # From the first token to the last, and the tokens that came in that time.
    decode_ms = models.FloatField(default=0)
    decode_tokens = models.PositiveIntegerField(default=0)

    speculation_mode = models.CharField(max_length=16, blank=True)  # blank where the worker did not say
    # That of the worker at the time. Blank where speculation was off, or nobody has named it.
    drafter = models.CharField(max_length=200, blank=True, default="", db_default="")
    steps = models.PositiveIntegerField(default=0)
    drafted = models.PositiveIntegerField(default=0)
    accepted = models.PositiveIntegerField(default=0)
    proposers = models.JSONField(null=True, blank=True)  # each one's part of those three, if the worker said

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
            # For searching. Each slows settling a little, so the rare cases have partial ones.
            models.Index(fields=["organisation", "settled_at", "id"], name="receipt_by_time"),
            models.Index(fields=["organisation", "model_id", "id"], name="receipt_by_model_id"),
            models.Index(fields=["key", "model_id", "id"], name="receipt_by_key_and_model_id"),
            models.Index(fields=["organisation", "user", "id"], condition=HAS_USER, name="receipt_by_user"),
            models.Index(
                fields=["organisation", "client_request_id", "id"], condition=HAS_CLIENT_ID, name="receipt_by_client_id"
            ),
            models.Index(fields=["organisation", "outcome", "id"], condition=IS_UNUSUAL, name="receipt_by_outcome"),
            models.Index(fields=["settled_at", "model"], condition=Q(outcome="failed"), name="receipt_failed"),
            models.Index(fields=["organisation", "service_tier", "id"], condition=IS_SPARE, name="receipt_by_tier"),
            models.Index(fields=["organisation", "batch_id", "id"], condition=IS_IN_BATCH, name="receipt_by_batch"),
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
    def is_deferred(self) -> bool:
        """A deferred line runs again under another receipt, so this one is in no count of requests or tokens."""
        return self.outcome == self.Outcome.DEFERRED

    @property
    def was_awaited(self) -> bool:
        """Whether a client waited for it. A batch line may queue for hours, and then runs on a full worker."""
        return self.service_tier != self.Tier.BATCH

    @property
    def tokens_per_second(self) -> float | None:
        return tokens_per_second(self.decode_tokens, self.decode_ms)

    @property
    def acceptance_length(self) -> float | None:
        return acceptance_length(self.steps, self.accepted, self.speculation_mode)


class IdempotencyKey(models.Model):
    """An organisation's `Idempotency-Key`, with the last request that was let in under it."""

    key_hash = models.CharField(max_length=64, primary_key=True)
    body_hash = models.CharField(max_length=64)
    request_id = models.CharField(max_length=64)
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.request_id


class Rollup(models.Model):
    """The sums of the receipts settled in one UTC minute, hour or day, for one key, model, pool and drafter."""

    class Period(models.TextChoices):
        MINUTE = "minute"
        HOUR = "hour"
        DAY = "day"

    period = models.CharField(max_length=8, choices=Period)
    starts_at = models.DateTimeField()
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="rollups", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="rollups")
    model_id = models.BigIntegerField(default=0, db_default=0)
    model = models.CharField(max_length=100)
    pool = models.CharField(max_length=100, blank=True)
    drafter = models.CharField(max_length=200, blank=True, default="", db_default="")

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
                fields=["organisation", "period", "starts_at", "key", "model", "pool", "drafter", "model_id"],
                name="one_rollup_a_cell",
            )
        ]
        indexes = [models.Index(fields=["period", "starts_at"], name="rollup_by_time")]

    def __str__(self) -> str:
        return f"{self.period} from {self.starts_at:%Y-%m-%d %H:%M}"


class _Counted(models.Model):
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="+", db_index=False)
    model = models.CharField(max_length=100)
    requests = models.BigIntegerField()
    prompt_tokens = models.BigIntegerField()
    cached_tokens = models.BigIntegerField()
    completion_tokens = models.BigIntegerField()
    cost_nanos = models.BigIntegerField()

    class Meta:
        abstract = True


class MonthlyCharge(_Counted):
    """The charged requests of one UTC month, key, model, service tier and set of prices. It is kept for good."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="monthly_charges", db_index=False)
    month = models.DateField()
    service_tier = models.CharField(max_length=8, default=Receipt.Tier.DEFAULT.value, db_default="default")
    discount_percent = models.SmallIntegerField(default=0, db_default=0)
    input_price_nanos = models.PositiveBigIntegerField()
    cached_input_price_nanos = models.PositiveBigIntegerField()
    output_price_nanos = models.PositiveBigIntegerField()
    written_off_nanos = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[
                    *("organisation", "month", "key", "model", "service_tier", "discount_percent"),
                    *("input_price_nanos", "cached_input_price_nanos", "output_price_nanos"),
                ],
                name="one_charge_a_tier_and_price",
            )
        ]

    def __str__(self) -> str:
        return f"{self.model} in {self.month:%Y-%m}"


class Attribution(_Counted):
    """The requests of one UTC day or month, for one key, model, user and tag."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="attributions", db_index=False)
    model_id = models.BigIntegerField(default=0, db_default=0)
    period = models.CharField(max_length=8)  # "day" or "month"
    starts_on = models.DateField(db_index=True)
    user = models.CharField(max_length=128, blank=True)
    tag = models.CharField(max_length=64, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organisation", "period", "starts_on", "key", "model", "user", "tag", "model_id"],
                name="one_attribution_a_cell",
            )
        ]

    def __str__(self) -> str:
        return f"{self.period} from {self.starts_on}"


class PoolUse(models.Model):
    """What one service tier took of one pool on one UTC day, and paid for it. It is kept for good."""

    day = models.DateField()
    pool = models.CharField(max_length=100, blank=True)
    service_tier = models.CharField(max_length=8)
    slot_ms = models.BigIntegerField()
    cost_nanos = models.BigIntegerField()
    deferred_nanos = models.BigIntegerField()  # written off for deferred lines, which are in no roll-up

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "pool", "service_tier"], name="one_use_a_pool_and_tier")]

    def __str__(self) -> str:
        return f"{self.pool} on {self.day}"


class _Refused(models.Model):
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="+", db_index=False)
    # 0 and blank where the request was refused before its model was known.
    model_id = models.BigIntegerField()
    model = models.CharField(max_length=100, blank=True)

    class Meta:
        abstract = True


class Refusal(_Refused):
    """One of an organisation's latest requests that were refused before they had a hold. It has none of their text."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="refusals", db_index=False)
    request_id = models.CharField(max_length=64, unique=True)
    route = models.CharField(max_length=64)
    status = models.PositiveSmallIntegerField()
    error_code = models.CharField(max_length=32)
    cause = models.CharField(max_length=500)
    refused_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["organisation", "id"], name="refusal_by_organisation")]

    def __str__(self) -> str:
        return self.request_id


class RefusalCount(_Refused):
    """The number of refusals in one UTC minute or hour, for one key and model."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="refusal_counts", db_index=False)
    period = models.CharField(max_length=8, choices=Rollup.Period)
    starts_at = models.DateTimeField()
    count = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organisation", "period", "starts_at", "key", "model_id", "model"],
                name="one_refusal_count_a_cell",
            )
        ]

    def __str__(self) -> str:
        return f"{self.period} from {self.starts_at:%Y-%m-%d %H:%M}"


class Labels(models.Model):
    """The users and the tags that have kept their names in one organisation's month."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="+", db_index=False)
    month = models.DateField()
    values = models.JSONField(default=dict)  # a list for "user", and one for "tag"

    class Meta:
        verbose_name_plural = "labels"
        constraints = [models.UniqueConstraint(fields=["organisation", "month"], name="one_set_of_labels_a_month")]

    def __str__(self) -> str:
        return f"labels of {self.month:%Y-%m}"


class Retention(models.Model):
    """The moment from which receipts are complete. It has one row, which a change of the setting cannot move back."""

    kept_from = models.DateTimeField()

    def __str__(self) -> str:
        return f"kept from {self.kept_from:%Y-%m-%d}"


class AuditRun(models.Model):
    """One check of the books, by `draftline audit` or by the jobs."""

    asked_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    wallets = models.PositiveIntegerField(default=0)
    faults = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"audit {self.pk}"


def newest_with(receipts: models.QuerySet[Receipt], column: str, value: object) -> models.QuerySet[Receipt]:
    """The receipts with this value in a column, newest first, through that column's index.

    It asks for a range. Asked with `=`, PostgreSQL expects many, and reads every receipt for a value that has none.
    """
    return receipts.filter(**{f"{column}__gte": value, f"{column}__lte": value}).order_by(f"-{column}", "-pk")


def tokens_per_second(decode_tokens: int, decode_ms: float) -> float | None:
    return round(decode_tokens * 1000 / decode_ms, 2) if decode_tokens and decode_ms > 0 else None


def acceptance_length(steps: int, accepted: int, mode: str = "") -> float | None:
    """Tokens for each verifying pass: the accepted drafts, and one token of the target's own."""
    return 1.0 if mode == "off" else round(1 + accepted / steps, 3) if steps else None
