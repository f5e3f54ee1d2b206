"""The tables of billing details and issued statements."""

from typing import NamedTuple

from django.db import models

from draftline.accounts.models import Organisation


class Details(models.Model):
    """An organisation as its statements name it."""

    organisation = models.OneToOneField(Organisation, models.CASCADE, related_name="+")
    legal_name = models.CharField(max_length=200, blank=True)
    address = models.TextField(blank=True)
    tax_id = models.CharField(max_length=50, blank=True)
    contacts = models.JSONField(default=list)  # addresses that get statements, beside the members who pay

    class Meta:
        verbose_name_plural = "details"


class File(NamedTuple):
    name: str
    content: bytes
    content_type: str


class Issued(models.Model):
    """A statement as it was issued, with its files. Triggers in the database refuse to change or delete it."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="statements", db_index=False)
    month = models.DateField()  # its first day
    number = models.CharField(max_length=40)
    issued_at = models.DateTimeField()
    charges_nanos = models.BigIntegerField()
    closing_nanos = models.BigIntegerField()
    pdf = models.BinaryField()
    csv = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["organisation", "month"], name="one_statement_a_month")]

    def contacts(self) -> list[str]:
        """The billing contacts to whom it is mailed, beside the members who pay."""
        return (
            Details.objects.filter(organisation=self.organisation_id).values_list("contacts", flat=True).first() or []
        )

    def files(self) -> dict[str, File]:
        return {
            "pdf": File(f"statement-{self.number}.pdf", bytes(self.pdf), "application/pdf"),
            "csv": File(f"statement-{self.number}.csv", bytes(self.csv), "text/csv"),
        }
