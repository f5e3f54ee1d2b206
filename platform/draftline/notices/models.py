from django.db import models

from draftline.accounts.models import Organisation


class Notice(models.Model):
    """A mail to an organisation's owners. It is stored first and sent by a job, so a crash loses none."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="notices")
    key = models.CharField(max_length=200, unique=True)  # names the occasion, so that it is mailed once
    subject = models.CharField(max_length=200)
    body = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    sent_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.key
