"""The table of files. Their bytes are in Django's storage."""

from django.db import models

from draftline.accounts.models import Organisation


class File(models.Model):
    class Purpose(models.TextChoices):
        BATCH = "batch"
        BATCH_OUTPUT = "batch_output"

    public_id = models.CharField(max_length=40, unique=True)
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="files")
    filename = models.CharField(max_length=255)
    purpose = models.CharField(max_length=16, choices=Purpose)
    size = models.PositiveBigIntegerField()  # in bytes
    is_published = models.BooleanField(default=False)  # until it is, only the sweep sees it
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.public_id

    @property
    def storage_name(self) -> str:
        """Where its bytes are in the storage. Nothing that a user typed is part of it."""
        return f"{self.organisation_id}/{self.public_id}"
