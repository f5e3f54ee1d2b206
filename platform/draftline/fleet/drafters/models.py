"""The tables of drafter versions, their files and their roll-outs."""

from dataclasses import dataclass
from typing import Any

from django.db import models
from django.db.models import Q

from draftline.accounts.models import Organisation
from draftline.fleet.models import Pool

MIN_PROMPTS = 16


@dataclass(frozen=True)
class Judgement:
    """How a drafter did against the one in force, on prompts that it was not trained on."""

    speedup: float  # in tokens a second
    low: float  # the ends of the speed-up's confidence interval
    high: float
    acceptance_length: float
    prompts: int
    identical_outputs: float  # the share of greedy answers that it left unchanged
    against: int | None  # the number of the version compared with, or None for the workers' own drafter
    # Where the kernels round by the shape of a pass, as on a GPU, any drafter changes a few near ties.
    reproducible: bool = True

    @property
    def objection(self) -> str:
        """Why the drafter is not to be offered, or an empty string."""
        if self.reproducible and self.identical_outputs != 1:
            return f"it changed {1 - self.identical_outputs:.1%} of the greedy answers"
        if self.prompts < MIN_PROMPTS:
            return f"it was judged on only {self.prompts} prompts, and noise cannot be told from under {MIN_PROMPTS}"
        if self.low <= 1:
            return f"its speed-up, {self.summary}, is not above 1 beyond noise"
        return ""

    @property
    def summary(self) -> str:
        return f"{self.speedup:.2f}x ({self.low:.2f} to {self.high:.2f})"


class Checkpoint(models.Model):
    """A drafter's files. They are in SQL because hosts share nothing else."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    files = models.JSONField(default=list)  # each one's name, size, sha256 and number of chunks
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return ", ".join(file["name"] for file in self.files)


class Chunk(models.Model):
    """A piece of one of a checkpoint's files."""

    checkpoint = models.ForeignKey(Checkpoint, models.CASCADE, related_name="chunks", db_index=False)
    name = models.CharField(max_length=100)
    index = models.PositiveIntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["checkpoint", "name", "index"], name="one_chunk_a_place")]

    def __str__(self) -> str:
        return f"{self.name}, chunk {self.index}"


class DrafterVersion(models.Model):
    """One of a pool's drafters. It never changes, as receipts name it."""

    class Status(models.TextChoices):
        OFFERED = "offered"
        REJECTED = "rejected"
        UNJUDGED = "unjudged"

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="drafter_versions", db_index=False)
    number = models.PositiveIntegerField()
    status = models.CharField(max_length=16, choices=Status)
    # It has one of these two, unless it was rejected.
    checkpoint = models.OneToOneField(Checkpoint, models.CASCADE, null=True, blank=True, related_name="version")
    hub_id = models.CharField("Hub id", max_length=200, blank=True)
    figures = models.JSONField(null=True, blank=True)  # its judgement's
    private_to = models.ForeignKey(
        Organisation,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="private_drafters",
        help_text="It learnt from this organisation's text, and serves only while the pool is dedicated to it.",
    )
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pool", "number"], name="one_version_a_number")]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError("A drafter version never changes, as receipts name it. Add another.")
        super().save(*args, **kwargs)

    @property
    def name(self) -> str:
        """Its name in receipts and at /v1/models."""
        return f"{self.pool.name}:v{self.number}"

    @property
    def judgement(self) -> Judgement | None:
        return Judgement(**self.figures) if self.figures else None


class Rollout(models.Model):
    """One change of a pool's drafter. The latest that is rolling or done says which is current."""

    class State(models.TextChoices):
        ROLLING = "rolling"
        DONE = "done"
        HALTED = "halted"  # a worker could not take it
        CANCELLED = "cancelled"  # it was rolled back before its end

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="rollouts")
    # None is the workers' own drafter.
    version = models.ForeignKey(DrafterVersion, models.CASCADE, null=True, blank=True, related_name="rollouts")
    earlier = models.JSONField(default=list)  # the numbers of the versions to roll back through, the next one last
    is_roll_back = models.BooleanField("roll-back", default=False)
    state = models.CharField(max_length=16, choices=State, default=State.ROLLING)
    turn = models.CharField(max_length=200, blank=True)  # the address of the worker that is restarting for it
    cause = models.TextField(blank=True)  # why it halted
    started_at = models.DateTimeField(auto_now_add=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "roll-out"
        constraints = [
            models.UniqueConstraint(fields=["pool"], condition=Q(state="rolling"), name="one_rollout_at_a_time")
        ]

    def __str__(self) -> str:
        return f"{'roll-back to' if self.is_roll_back else 'roll-out of'} {name_of(self.version)}"


def name_of(version: DrafterVersion | None) -> str:
    return version.name if version else "the workers' own drafter"
