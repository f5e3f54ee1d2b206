"""The tables of pools and workers, their uptime, rent and load, and pool checks."""

from collections.abc import Sequence
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.core.errors import conflict
from draftline.fleet import slots, traits
from draftline.fleet.addresses import validate_address
from draftline.protocol.types import EMBEDDING, GENERATION

HEARTBEAT_SECONDS = 5
SILENT_AFTER = timedelta(seconds=3 * HEARTBEAT_SECONDS)

validate_name = RegexValidator(
    r"\A[A-Za-z0-9][A-Za-z0-9._:/-]*\Z", "A name holds only letters, digits and the marks . _ : / -"
)


class Pool(models.Model):
    """A set of workers that serve the same model in the same way. `pools/pools.py` describes its settings."""

    name = models.CharField(max_length=100, unique=True, validators=[validate_name])
    served_model = models.CharField(max_length=200, blank=True)
    kind = models.CharField(max_length=16, default=GENERATION, db_default=GENERATION, validators=[traits.validate_kind])
    dimensions = models.PositiveIntegerField(default=0, db_default=0)  # of an embedding. 0 if that is not known.
    # The most for one image. None if no worker has said that it sees, and 0 if staff want no images.
    image_tokens = models.PositiveIntegerField(null=True, blank=True)
    quantization = models.CharField(max_length=50, blank=True)
    drafter = models.CharField(max_length=200, blank=True)
    default_parameters = models.JSONField(default=dict, blank=True, validators=[traits.validate_defaults])
    supported_parameters = models.JSONField(default=list, blank=True, validators=[traits.validate_parameters])
    thinking_switch = models.CharField(
        max_length=50,
        blank=True,
        default=traits.USUAL_THINKING_SWITCH,
        validators=[RegexValidator(r"\A[A-Za-z_]\w*\Z", "Give the name of one variable.")],
    )
    reasoning_efforts = models.JSONField(default=list, blank=True, validators=[traits.validate_efforts])

    join_token_hash = models.CharField(max_length=64, unique=True, null=True, blank=True, editable=False)
    # Its workers' key, encrypted. Empty if they have the fleet's.
    sealed_key = models.TextField(blank=True, default="", db_default="", editable=False)
    # The traits that a worker gave, and that the next may so replace. Those that staff set stay.
    learnt_traits = models.JSONField(null=True, blank=True, editable=False)

    weight = models.PositiveIntegerField(default=100, validators=[MaxValueValidator(1_000_000)])
    is_fallback = models.BooleanField("fallback", default=False)
    dedicated_to = models.ForeignKey(
        Organisation, models.PROTECT, null=True, blank=True, related_name="dedicated_pools"
    )
    share_cache = models.BooleanField(default=False, db_default=False)
    twin = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="twin_of")
    paid_weight = models.PositiveIntegerField(default=3, validators=[MinValueValidator(1), MaxValueValidator(1000)])
    kept_for_paid_percent = models.PositiveIntegerField(default=10, validators=[MaxValueValidator(90)])
    silence_seconds = models.PositiveIntegerField(
        default=300, validators=[MinValueValidator(1), MaxValueValidator(86_400)]
    )

    min_workers = models.PositiveIntegerField(default=0)
    max_workers = models.PositiveIntegerField(default=0)
    target_load_percent = models.PositiveIntegerField(
        default=70, validators=[MinValueValidator(1), MaxValueValidator(100)]
    )
    worker_concurrency = models.PositiveIntegerField(default=8, validators=[MinValueValidator(1)])
    gpus_per_worker = models.PositiveIntegerField("GPUs a worker", default=1)
    gpu_hour_cost_nanos = models.PositiveBigIntegerField(default=0)
    rent_nanos = models.PositiveBigIntegerField(null=True, blank=True)  # for a GPU-hour, in place of tokens

    # Of each worker that can get a request. Set for working out a model's traits, by `snapshot.load_fleet`.
    worker_traits: Sequence[traits.WorkerTraits] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def keeps_caches_apart(self) -> bool:
        return not (self.dedicated_to_id or self.share_cache)

    def clean(self) -> None:
        if self.min_workers > self.max_workers:
            raise ValidationError({"min_workers": "It cannot be more than the maximum."})
        if self.rent_nanos and not self.dedicated_to_id:
            raise ValidationError(
                {"rent_nanos": "Only a dedicated pool can be rented. Dedicate it, or give it no rent."}
            )
        if self.rent_nanos and not self.gpus_per_worker:
            raise ValidationError({"gpus_per_worker": "A rented pool needs at least one, or it would cost nothing."})
        if self.dimensions and self.kind != EMBEDDING:
            raise ValidationError({"dimensions": "Only a pool of the kind embedding has them."})
        if self.kind != GENERATION and self.image_tokens:
            raise ValidationError({"image_tokens": "Only a pool of the kind generation takes images."})
        if self.twin and {self.kind, self.twin.kind} != {GENERATION}:
            raise ValidationError({"twin": "Only pools of the kind generation can be twins."})
        if self.pk and self.kind != GENERATION and (other := self.twin_of.first()):
            raise ValidationError({"kind": f"It must generate while it is the twin of {other}."})
        if self.twin and (self.twin == self or self.twin.drafter or self.twin.twin_id):
            raise ValidationError({"twin": "It must be another pool, with no drafter and no twin of its own."})
        if self.pk and (self.drafter or self.twin) and (other := self.twin_of.first()):
            field = "twin" if self.twin else "drafter"
            raise ValidationError({field: f"It can have none while it is the twin of {other}."})
        for other in [*filter(None, [self.twin]), *(self.twin_of.all() if self.pk else ())]:
            if not self.may_stand_for(other):
                field = "twin" if self.twin else "served_model"
                raise ValidationError({field: f"Twins serve one model, and {other} serves {other.served_model}."})

    def require_generation(self, what: str) -> None:
        if self.kind != GENERATION:
            message = f"{what} is for pools that generate text, and {self} is of the kind {self.kind}."
            raise conflict(message, code="wrong_kind")

    def may_stand_for(self, other: "Pool") -> bool:
        """Whether the two pools serve the same model, as twins must."""
        return "" in (self.served_model, other.served_model) or self.served_model == other.served_model


class Worker(models.Model):
    """One inference server in a pool."""

    class State(models.TextChoices):
        LOADING = "loading"  # it has joined, and is yet to pass its test completion
        READY = "ready"
        RESTARTING = "restarting"  # it is its turn in a roll-out: it drains, changes its drafter and is tested again
        LEAVING = "leaving"  # it has been told to stop, and is finishing its requests

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="workers")
    url = models.CharField("address", max_length=200, unique=True, validators=[validate_address])
    max_concurrency = models.PositiveIntegerField(default=0)
    enabled = models.BooleanField(default=True)
    drained_at = models.DateTimeField(null=True, blank=True, editable=False)  # when staff last drained it
    embedded = models.BooleanField(default=False, editable=False)  # started by `draftline up`
    state = models.CharField(max_length=16, choices=State, default=State.READY, editable=False)
    # Of the secret in its heartbeats. A worker that was added by address has none, and is probed instead.
    secret_hash = models.CharField(max_length=64, unique=True, null=True, blank=True, editable=False)
    engine = models.CharField(max_length=20, blank=True, editable=False)
    gpus = models.PositiveIntegerField(null=True, blank=True, editable=False)
    last_seen_at = models.DateTimeField(null=True, blank=True, editable=False)  # by a heartbeat or a probe
    # Any of: running, waiting, cache_usage, gpu_utilization (both from 0 to 1), gpu_memory_used_bytes,
    # gpu_memory_total_bytes, acceptance_length, tokens_per_second.
    figures = models.JSONField(default=dict, blank=True, editable=False)
    problem = models.CharField(max_length=300, blank=True, editable=False)  # why its last test or probe failed
    # The drafter's name for receipts, as of its last test or probe. Empty if it has none, and None if it does not say.
    drafter = models.CharField(max_length=200, null=True, blank=True, editable=False)
    drafts = models.BooleanField(null=True, blank=True, editable=False)  # None if nothing shows whether it does
    # The parameters that its /v1/models lists. Empty if it lists none, and None until it has been asked.
    honours = models.JSONField(null=True, blank=True, editable=False)
    adapters = models.JSONField(null=True, blank=True, editable=False)  # the LoRA adapters on its pool's served model
    is_down = models.BooleanField(default=False, db_default=False, editable=False)  # its last probe got no good answer
    has_listed = models.BooleanField(default=False, db_default=False, editable=False)  # /v1/models has named a model
    # Whether one organisation could detect another's prompt on it. None until it has been tested.
    leaks_prompts = models.BooleanField(null=True, blank=True, editable=False)
    cache_tested_at = models.DateTimeField(null=True, blank=True, editable=False)
    # The key that it had when its pool's changed, as `Pool.sealed_key`. None once it takes the pool's.
    sealed_former_key = models.TextField(null=True, blank=True, editable=False)
    # The two parts of a `slots.CacheLimit`.
    cache_limit = models.PositiveIntegerField(default=0, db_default=0, editable=False)
    pressed_readings = models.PositiveSmallIntegerField(default=0, db_default=0, editable=False)
    takes_drafters = models.BooleanField(default=False, db_default=False, editable=False)  # a roll-out can restart it
    # The drafter version that its engine has or is loading, by its own word. None is its own drafter.
    drafter_version_id = models.BigIntegerField(null=True, blank=True, editable=False)
    # Why it could not take the version that it was last asked to.
    drafter_problem = models.CharField(max_length=300, blank=True, default="", db_default="", editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["pool"], condition=Q(embedded=True), name="one_embedded_worker_a_pool")
        ]

    def __str__(self) -> str:
        return self.url

    @property
    def slots(self) -> int:
        """The requests that it is sent at once: fewer than it states while its cache holds fewer. 0 is no limit."""
        return slots.effective(self.max_concurrency, self.cache_limit)

    @property
    def has_joined(self) -> bool:
        """Whether it joined with its pool's token."""
        return self.secret_hash is not None and not self.embedded

    @property
    def is_on_former_key(self) -> bool:
        return self.sealed_former_key is not None

    @property
    def is_silent(self) -> bool:
        """Whether its heartbeats have stopped."""
        return bool(self.secret_hash and self.last_seen_at and self.last_seen_at < timezone.now() - SILENT_AFTER)


class WorkerSettings(models.Model):
    """What staff set on a worker. It outlives the worker's record, which each start makes anew."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    url = models.CharField(max_length=200, blank=True)  # empty for the worker of `draftline up`, whose address changes
    values = models.JSONField(default=dict)  # fields of `Worker`

    class Meta:
        verbose_name_plural = "worker settings"
        constraints = [models.UniqueConstraint(fields=["pool", "url"], name="one_settings_a_worker")]

    def __str__(self) -> str:
        return f"the settings of {self.url or 'the embedded worker'}"


class Uptime(models.Model):
    """What one worker cost on one UTC day, at the prices in force as it ran. It outlives the worker and the pool."""

    day = models.DateField()
    pool = models.CharField(max_length=100)
    url = models.CharField(max_length=200)
    gpu_seconds = models.FloatField(default=0)
    cost_nanos = models.PositiveBigIntegerField(default=0)
    backlog_cost_nanos = models.BigIntegerField(default=0, db_default=0)  # a part of it, which only batches needed
    slot_seconds = models.FloatField(default=0, db_default=0)  # its slots times its time. 0 if that was not recorded.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "pool", "url"], name="one_uptime_a_worker_a_day")]

    def __str__(self) -> str:
        return f"{self.url} on {self.day}"


class RentedHour(models.Model):
    """A rented pool's ready workers in one UTC hour, at one price. Once charged, it is kept as it is."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="rented_hours", db_index=False)
    pool = models.CharField(max_length=100)
    starts_at = models.DateTimeField()
    price_nanos = models.PositiveBigIntegerField()  # of a GPU-hour
    gpu_ms = models.BigIntegerField(default=0)
    # The slots that its workers had, and those that ran a request, from workers that say how many they are running.
    slot_ms = models.BigIntegerField(default=0)
    busy_slot_ms = models.BigIntegerField(default=0)
    cost_nanos = models.BigIntegerField(default=0)
    charged_at = models.DateTimeField(null=True, blank=True)  # as its ledger entry is dated

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["organisation", "pool", "starts_at", "price_nanos"],
                condition=Q(charged_at=None),
                name="one_uncharged_hour",
            )
        ]
        indexes = [models.Index(fields=["organisation", "charged_at"], name="rent_by_organisation")]

    def __str__(self) -> str:
        return f"{self.pool} from {self.starts_at:%Y-%m-%d %H:%M} UTC"


class LoadReport(models.Model):
    """The load on one gateway process. An idle one has no row."""

    id = models.CharField(primary_key=True, max_length=32)
    reported_at = models.DateTimeField()
    pools = models.JSONField(default=dict)  # by name: the figures of `load.PoolLoad`
    workers = models.JSONField(default=dict)  # by address: running
    ejected = models.JSONField(default=list)  # addresses

    def __str__(self) -> str:
        return self.id


class PoolCheck(models.Model):
    """One run of `draftline pool check`, by that command or by the jobs."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="checks")
    plan = models.JSONField()
    asked_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    report = models.JSONField(null=True)
    failure = models.CharField(max_length=500, blank=True)  # why it has no report

    def __str__(self) -> str:
        return f"check {self.pk} of {self.pool}"

    @property
    def state(self) -> str:
        if self.ended_at:
            return "done" if self.report else "failed"
        return "running" if self.started_at else "queued"
