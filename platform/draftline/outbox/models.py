"""The tables of notices and webhooks, of what the jobs that raise alerts have seen, and of jobs' leases."""

from datetime import datetime
from urllib.parse import urlsplit

from django.db import models
from django.db.models import Q
from django.utils import timezone

from draftline.accounts.models import Organisation, User
from draftline_billing.models import Budget


class Notice(models.Model):
    """A mail to those who pay for an organisation, or to one person.

    It is stored first and sent by a job, so a crash loses none.
    """

    class Delivery(models.TextChoices):
        WAITING = "waiting", "Waiting to be mailed"
        SENT = "sent", "Mailed"
        MAIL_OFF = "mail_off", "Not mailed: mail was off"
        NO_ADDRESS = "no_address", "Not mailed: no verified address"
        FAILED = "failed", "Could not be mailed"

    organisation = models.ForeignKey(Organisation, models.PROTECT, null=True, blank=True, related_name="notices")
    user = models.ForeignKey(User, models.CASCADE, null=True, blank=True, related_name="notices")
    is_shown = models.BooleanField(default=False, db_default=False)  # a person's is also shown on their next page
    key = models.CharField(max_length=200, unique=True)  # names the occasion, so that it is mailed once
    subject = models.CharField(max_length=200)
    body = models.TextField()
    to_everyone = models.BooleanField(default=False, db_default=False)  # to its developers too
    # Its files are attached, and it also goes to the billing contacts.
    statement = models.ForeignKey("statements.Issued", models.PROTECT, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    sent_at = models.DateTimeField(null=True, blank=True)  # when the first owner's copy was accepted
    delivery = models.CharField(max_length=16, choices=Delivery, default=Delivery.WAITING)
    attempts = models.PositiveIntegerField(default=0)
    next_attempt_at = models.DateTimeField(default=timezone.now)
    finished_addresses = models.JSONField(default=list)  # accepted, or refused for good: a retry skips them

    class Meta:
        indexes = [models.Index(fields=["next_attempt_at"], condition=Q(delivery="waiting"), name="notice_waiting")]


class WebhookEndpoint(models.Model):
    """A URL to which an organisation's events are posted."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="webhooks")
    url = models.CharField(max_length=2048)
    event_types = models.JSONField(default=list, blank=True)  # empty for every type
    sealed_secret = models.TextField()
    sealed_old_secret = models.TextField(blank=True)
    old_secret_ends_at = models.DateTimeField(null=True, blank=True)
    enabled = models.BooleanField(default=True)
    disabled_for = models.TextField(blank=True)  # why the sender switched it off; empty if a member paused it
    created_at = models.DateTimeField(auto_now_add=True)

    failures = models.PositiveIntegerField(default=0)  # in a row
    failing_since = models.DateTimeField(null=True, blank=True)
    rests_until = models.DateTimeField(default=timezone.now)  # after a success, when that ended
    is_slow = models.BooleanField(default=False)  # its last attempt was

    def __str__(self) -> str:
        return f"The endpoint at {self.host}"

    @property
    def host(self) -> str:
        """What mail, the audit log and staff see of its URL, since the rest may hold a token."""
        return urlsplit(self.url).netloc

    @property
    def has_old_secret(self) -> bool:
        return self.old_secret_ends_at is not None and self.old_secret_ends_at > timezone.now()

    def wants(self, event_type: str) -> bool:
        return not self.event_types or event_type in self.event_types


class WebhookDelivery(models.Model):
    """One event for one endpoint, with the log of its attempts."""

    class Status(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        FAILED = "failed"

    # Without a constraint, deleting an endpoint cannot fail a transaction that publishes to it.
    endpoint = models.ForeignKey(WebhookEndpoint, models.CASCADE, related_name="deliveries", db_constraint=False)
    event_id = models.CharField(max_length=40)
    event_type = models.CharField(max_length=64)
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    status = models.CharField(max_length=16, choices=Status, default=Status.WAITING)
    due_at = models.DateTimeField(default=timezone.now)
    failures = models.PositiveSmallIntegerField(default=0)  # its place in the schedule of retries
    attempts = models.JSONField(default=list, blank=True)  # the latest, as the API shows them

    class Meta:
        verbose_name_plural = "webhook deliveries"
        constraints = [models.UniqueConstraint(fields=["endpoint", "event_id"], name="one_delivery_an_event")]
        indexes = [
            models.Index(fields=["endpoint", "due_at", "id"], condition=Q(status="waiting"), name="delivery_waiting")
        ]

    def __str__(self) -> str:
        return self.event_id

    @property
    def next_attempt_at(self) -> datetime | None:
        is_coming = self.status == self.Status.WAITING and self.endpoint.enabled
        return max(self.due_at, self.endpoint.rests_until) if is_coming else None


class LowBalanceWatch(models.Model):
    """An organisation's low-balance threshold, and how far its ledger has been searched for a fall below it."""

    organisation = models.OneToOneField(Organisation, models.CASCADE, related_name="+")
    threshold_nanos = models.PositiveBigIntegerField()
    # One wallet's entries are written under its lock, so they commit in id order and this mark misses none.
    seen_entry_id = models.BigIntegerField()


class BudgetWatch(models.Model):
    """A budget as the sweep last saw it, so that one that has not moved since costs no more work."""

    # Without a constraint, a sweep and the removal of a budget cannot fail each other.
    budget = models.OneToOneField(Budget, models.CASCADE, related_name="+", db_constraint=False)
    starts_on = models.DateField()
    limit_nanos = models.PositiveBigIntegerField()
    spent_nanos = models.PositiveBigIntegerField()


class JobLease(models.Model):
    """A periodic job that some process is running. That process renews it, and deletes it when the job ends."""

    job = models.CharField(primary_key=True, max_length=200)
    holder = models.CharField(max_length=32)
    ends_at = models.DateTimeField()
