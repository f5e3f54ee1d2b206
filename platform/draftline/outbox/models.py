"""The tables of notices, of what the jobs that raise alerts have seen, and of jobs' leases."""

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
