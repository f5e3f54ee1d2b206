"""The tables of the site's profile, its legal pages and who accepted them, and its incidents."""

from django.db import models

from draftline.accounts.models import User

DEFAULT_NAME = "Draftline"


class Profile(models.Model):
    """The site's name, seller and logo. The table has at most one row."""

    name = models.CharField(max_length=50, default=DEFAULT_NAME, help_text="On pages, in mail and on statements.")
    support_email = models.EmailField("support address", blank=True)
    legal_name = models.CharField(max_length=200, blank=True, help_text="The seller, as statements name it.")
    address = models.TextField(blank=True)
    tax_id = models.CharField(max_length=50, blank=True)
    sign_ups_paused = models.BooleanField(default=False)
    logo = models.BinaryField(default=b"")  # a PNG of our own making
    logo_digest = models.CharField(max_length=16, blank=True)  # in its address, so that browsers can keep it

    @property
    def names_a_seller(self) -> bool:
        return bool(self.legal_name and self.address)


class Policy(models.Model):
    """One version of a legal page. It never changes, as people have accepted it."""

    class Kind(models.TextChoices):
        TERMS = "terms", "Terms of service"
        PRIVACY = "privacy", "Privacy policy"
        REFUNDS = "refunds", "Refund policy"

    kind = models.CharField(max_length=16, choices=Kind)
    version = models.PositiveIntegerField()
    text = models.TextField()  # Markdown
    published_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "policies"
        constraints = [models.UniqueConstraint(fields=["kind", "version"], name="one_policy_a_version")]

    def __str__(self) -> str:
        return f"{self.get_kind_display()}, version {self.version}"


class Acceptance(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="acceptances")
    policy = models.ForeignKey(Policy, models.PROTECT, related_name="acceptances")
    accepted_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "policy"], name="one_acceptance")]

    def __str__(self) -> str:
        return f"{self.user} accepted {self.policy}"


class Incident(models.Model):
    message = models.CharField(max_length=300)
    started_at = models.DateTimeField(auto_now_add=True)
    resolved_at = models.DateTimeField(null=True, blank=True)
    resolution = models.CharField(max_length=1000, blank=True)
