"""The tables of batches, and of the lines of those that have not ended."""

from django.db import models
from django.db.models import Q

from draftline.accounts.models import ApiKey, Organisation


class Batch(models.Model):
    class Status(models.TextChoices):
        VALIDATING = "validating"
        IN_PROGRESS = "in_progress"
        FINALIZING = "finalizing"  # its lines have all ended, or its deadline has passed
        CANCELLING = "cancelling"
        FAILED = "failed"  # its file had faults, so nothing ran
        COMPLETED = "completed"
        EXPIRED = "expired"
        CANCELLED = "cancelled"

    public_id = models.CharField(max_length=40, unique=True)
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="batches", db_index=False)
    key = models.ForeignKey(ApiKey, models.PROTECT, related_name="+")  # which pays, within its budget
    endpoint = models.CharField(max_length=64)
    metadata = models.JSONField(null=True, blank=True)
    tag = models.CharField(max_length=64, blank=True)  # for its receipts
    # No references: a batch outlives its files and its model.
    input_file_id = models.CharField(max_length=40)
    input_filename = models.CharField(max_length=255)
    output_file_id = models.CharField(max_length=40, blank=True)
    error_file_id = models.CharField(max_length=40, blank=True)
    results_life = models.DurationField()
    model = models.CharField(max_length=100, blank=True)

    status = models.CharField(max_length=16, choices=Status, default=Status.VALIDATING)
    errors = models.JSONField(default=list, blank=True)  # the first of its file's faults, as the API shows them
    # What its lines were last refused for, if that can pass: an error's code and message.
    waiting_code = models.CharField(max_length=32, blank=True)
    waiting_message = models.TextField(blank=True)

    total = models.PositiveIntegerField(default=0)
    completed = models.PositiveIntegerField(default=0)
    failed = models.PositiveIntegerField(default=0)
    longest_line = models.PositiveIntegerField(default=0)  # in bytes
    size = models.PositiveBigIntegerField(default=0)  # of its lines and their answers, until they are erased
    # Sums over the receipts of its completed lines.
    cost_nanos = models.PositiveBigIntegerField(default=0)
    prompt_tokens = models.PositiveBigIntegerField(default=0)
    cached_tokens = models.PositiveBigIntegerField(default=0)
    completion_tokens = models.PositiveBigIntegerField(default=0)
    reasoning_tokens = models.PositiveBigIntegerField(default=0)
    slot_ms = models.PositiveBigIntegerField(default=0)
    # Its recent pace, and the count and the time from which the next reading is taken.
    lines_per_second = models.FloatField(default=0)
    paced_lines = models.PositiveIntegerField(default=0)
    paced_at = models.DateTimeField(null=True, blank=True)

    created_at = models.DateTimeField()
    expires_at = models.DateTimeField()  # its deadline
    in_progress_at = models.DateTimeField(null=True, blank=True)
    finalizing_at = models.DateTimeField(null=True, blank=True)
    cancelling_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "batches"
        indexes = [
            models.Index(fields=["organisation", "id"], name="batch_by_organisation"),
            models.Index(fields=["status", "id"], name="batch_by_status"),
            models.Index(fields=["ended_at"], condition=Q(size__gt=0), name="batch_with_lines"),
        ]

    def __str__(self) -> str:
        return self.public_id

    @property
    def done(self) -> int:
        return self.completed + self.failed

    @property
    def can_be_cancelled(self) -> bool:
        return self.status in (self.Status.VALIDATING, self.Status.IN_PROGRESS)

    @property
    def is_waiting(self) -> bool:
        return self.status == self.Status.IN_PROGRESS and bool(self.waiting_code)

    @property
    def seconds_left(self) -> int | None:
        """The time that its other lines would take at its recent pace. None if it is not moving."""
        is_moving = self.status == self.Status.IN_PROGRESS and self.lines_per_second and not self.waiting_code
        return round((self.total - self.done) / self.lines_per_second) if is_moving else None


class Line(models.Model):
    """One request of a batch. `lines.py` says how it moves between its states."""

    class State(models.TextChoices):
        OPEN = "open"
        ANSWERED = "answered"  # its answer is stored, and counts once its receipt says that it was charged
        COMPLETED = "completed"
        FAILED = "failed"
        DROPPED = "dropped"  # its batch was cancelled, or reached its deadline

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="lines", db_index=False)
    number = models.PositiveIntegerField()  # in its file, from 1
    custom_id = models.CharField(max_length=512)
    body = models.BinaryField()

    state = models.CharField(max_length=16, choices=State, default=State.OPEN)
    request_id = models.CharField(max_length=64, blank=True)  # of the attempt that has its lease, or that ended it
    due_at = models.DateTimeField()  # when its lease ends, or when it may run again
    gave_way = models.PositiveSmallIntegerField(default=0)  # how many times
    failures = models.PositiveSmallIntegerField(default=0)
    least_nanos = models.PositiveBigIntegerField(default=0)  # the credit that it is known to need

    status_code = models.PositiveSmallIntegerField(default=0)
    answer = models.BinaryField(default=b"")

    class Meta:
        # Only one, so that PostgreSQL cannot choose a worse one for a batch that its statistics have not seen.
        indexes = [models.Index(fields=["batch", "state", "number"], name="line_by_state")]

    def __str__(self) -> str:
        return f"line {self.number}"
