"""The tables of organisations' consent, their kept requests and tuning jobs."""

from django.db import models
from django.db.models import Q

from draftline.accounts.models import Organisation
from draftline.fleet.drafters.models import DrafterVersion
from draftline.fleet.models import Pool

MAX_DAYS = 90


class Consent(models.Model):
    """An organisation's choice to have its text kept. With no row, or no days, nothing is kept."""

    organisation = models.OneToOneField(Organisation, models.CASCADE, primary_key=True, related_name="consent")
    days = models.PositiveSmallIntegerField(null=True)
    shares = models.BooleanField(default=False)  # its text may train drafters that serve others
    # What is older has been deleted, or is about to be. It moves first, so a deletion that is cut short still holds.
    kept_from = models.DateTimeField()

    class Meta:
        constraints = [
            models.CheckConstraint(condition=Q(days__isnull=False) | Q(shares=False), name="shares_what_is_kept")
        ]

    def __str__(self) -> str:
        return f"{self.organisation}: {f'{self.days} days' if self.days else 'off'}"


class Exchange(models.Model):
    """One request and its answer. Both are JSON, in bytes: PostgreSQL's text cannot hold every character."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="exchanges", db_index=False)
    request_id = models.CharField(max_length=64, unique=True)
    model_id = models.BigIntegerField(default=0, db_default=0)
    model = models.CharField(max_length=100)  # its name at the time
    request = models.BinaryField()  # what shapes the answer, in OpenAI's chat format
    answer = models.BinaryField()  # the first choice, as a message
    size = models.PositiveIntegerField()  # the bytes of both
    created_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["organisation", "created_at", "size"], name="exchanges_by_age")]

    def __str__(self) -> str:
        return self.request_id


class Tuning(models.Model):
    """A job that tunes a pool's drafter on kept text."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    OPEN = (State.QUEUED, State.RUNNING)

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="tunings")
    target = models.CharField(max_length=500)
    own_drafter = models.CharField(max_length=500, blank=True)  # the workers', for a pool with no version rolled out
    minutes = models.FloatField()
    max_tokens = models.PositiveIntegerField()
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    doing = models.CharField(max_length=100, blank=True)
    share = models.FloatField(default=0)  # of what it is doing
    note = models.CharField(max_length=500, blank=True)  # the latest figures, or why it ended
    # Its folder holds these organisations' text, some of which expires then.
    sources = models.ManyToManyField(Organisation, related_name="tunings")
    text_expires_at = models.DateTimeField(null=True)
    private_to = models.ForeignKey(Organisation, models.PROTECT, null=True, related_name="+")
    against = models.ForeignKey(DrafterVersion, models.CASCADE, null=True, related_name="+")
    version = models.OneToOneField(DrafterVersion, models.CASCADE, null=True, related_name="tuning")
    attempt = models.PositiveIntegerField(default=0)  # only the process that made the latest may write here
    seen_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["pool"], condition=Q(state__in=["queued", "running"]), name="one_tuning_a_pool"
            )
        ]

    def __str__(self) -> str:
        return f"tuning {self.pk}"
