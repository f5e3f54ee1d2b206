"""The tables of each organisation's store, and of the turns in it."""

from django.db import models

from draftline.accounts.models import Organisation

MAX_DAYS = 30


class Store(models.Model):
    """How long an organisation's responses are stored, and the room that they take. With no row it has the defaults."""

    organisation = models.OneToOneField(Organisation, models.CASCADE, primary_key=True, related_name="+")
    days = models.PositiveSmallIntegerField(null=True, default=MAX_DAYS)  # None: nothing is stored
    size = models.PositiveBigIntegerField(default=0)  # the sum of its turns'
    # What is older has been deleted, or is about to be. It moves first, so a deletion that is cut short still holds.
    kept_from = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.organisation}: {f'{self.days} days' if self.days else 'off'}"


class StoredTurn(models.Model):
    """One request's new items and its response. `turns.py` says what is in the two encrypted columns."""

    request_id = models.CharField(max_length=64, primary_key=True)
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="stored_turns", db_index=False)
    earlier_id = models.CharField(max_length=64, blank=True)  # of the turn that it goes on from, which may be gone
    items = models.BinaryField()
    response = models.BinaryField()
    size = models.PositiveIntegerField()  # in bytes, with an allowance for the row itself
    created_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["organisation", "created_at"], name="stored_turn_by_age")]

    def __str__(self) -> str:
        return self.request_id
