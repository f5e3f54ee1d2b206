"""The tables of users, organisations, members, tiers, keys, tokens and the audit log."""

from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from draftline.accounts.rates import Rates
from draftline_billing.models import Wallet

_OVERRIDE = "Leave it empty for the tier's. 0 means no limit."


class UserManager(BaseUserManager["User"]):
    def create_user(self, email: str, password: str | None = None, **fields: Any) -> "User":
        user = self.model(email=email.lower(), **fields)
        user.set_password(password)
        user.save()
        return user


class User(AbstractBaseUser, PermissionsMixin):
    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_staff = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    USERNAME_FIELD = "email"
    objects: ClassVar[UserManager] = UserManager()


class RateLimited(models.Model):
    requests_per_minute = models.PositiveIntegerField(default=0, help_text="0 means no limit.")
    tokens_per_minute = models.PositiveIntegerField(default=0, help_text="0 means no limit.")
    concurrent_requests = models.PositiveIntegerField(default=0, help_text="0 means no limit.")

    class Meta:
        abstract = True

    @property
    def rates(self) -> Rates:
        return Rates(self.requests_per_minute, self.tokens_per_minute, self.concurrent_requests)


class Tier(RateLimited):
    name = models.CharField(max_length=50)
    # An organisation reaches it by paying this much. With none, only staff assign it.
    from_paid_nanos = models.PositiveBigIntegerField(null=True, blank=True, unique=True)

    class Meta:
        constraints = [models.UniqueConstraint(Lower("name"), name="one_tier_a_name")]

    def __str__(self) -> str:
        return self.name


class Organisation(models.Model):
    """A tenant: it owns a wallet, keys and usage."""

    name = models.CharField(max_length=100)
    slug = models.SlugField(max_length=64, unique=True)
    wallet = models.OneToOneField(Wallet, models.PROTECT, related_name="organisation")
    pinned_tier = models.ForeignKey(
        Tier,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="pinned_organisations",
        help_text="With none, its payments choose its tier.",
    )
    requests_per_minute = models.PositiveIntegerField(null=True, blank=True, help_text=_OVERRIDE)
    tokens_per_minute = models.PositiveIntegerField(null=True, blank=True, help_text=_OVERRIDE)
    concurrent_requests = models.PositiveIntegerField(null=True, blank=True, help_text=_OVERRIDE)
    # Staff's reason, which its members see. While it has one, its keys are refused.
    suspended_for = models.CharField(max_length=200, blank=True, default="", db_default="")
    # Its live requests get 429 when no worker has room, for a marketplace that would rather try another host than wait.
    never_queues = models.BooleanField(default=False, db_default=False)
    invoice_due_days = models.PositiveSmallIntegerField(default=30, db_default=30)
    created_at = models.DateTimeField(auto_now_add=True)
    closed_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.slug


class Membership(models.Model):
    class Role(models.TextChoices):
        OWNER = "owner"
        DEVELOPER = "developer"
        BILLING = "billing"

    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role, default=Role.OWNER)
    chosen_at = models.DateTimeField(null=True, blank=True)  # a new session opens in the one that was chosen last

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "organisation"], name="one_membership")]

    def __str__(self) -> str:
        return f"{self.user} in {self.organisation}"


class Invitation(models.Model):
    """An offer to join an organisation. It is deleted when it is accepted or cancelled."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="invitations")
    email = models.EmailField()
    role = models.CharField(max_length=16, choices=Membership.Role)
    token_hash = models.CharField(max_length=64, unique=True)
    invited_by = models.ForeignKey(User, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["organisation", "email"], name="one_invitation_an_address")]

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= timezone.now()


class ApiKey(RateLimited):
    organisation = models.ForeignKey(Organisation, models.PROTECT, related_name="keys")
    name = models.CharField(max_length=100)
    secret_hash = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=24)  # its first and last few characters, to recognise it by
    created_by = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    # From each model's name, as it was when it was chosen, to its id. Empty allows every model.
    allowed_models = models.JSONField(default=dict, blank=True)
    # A member's own, for the playground. It takes limits, and is reached only through temporary secrets.
    is_playground = models.BooleanField(default=False, db_default=False)

    class Meta:
        verbose_name = "API key"

    def __str__(self) -> str:
        return f"{self.name} ({self.hint})"

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class TemporarySecret(models.Model):
    """A second secret of a key that works for a while: the one from before a rotation, or a playground's token.

    One from before a rotation stays when it has expired, so that whoever still sends it can be told why it fails.
    """

    key = models.ForeignKey(ApiKey, models.CASCADE, related_name="temporary_secrets")
    secret_hash = models.CharField(max_length=64, unique=True)
    holder = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")  # who was shown it
    expires_at = models.DateTimeField()


class ManagementToken(models.Model):
    """A credential for the management API. It is deleted when it is revoked."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    secret_hash = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=24)
    scopes = models.JSONField()
    created_by = models.ForeignKey(User, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True)  # to the minute

    def __str__(self) -> str:
        return f"{self.name} ({self.hint})"


class UnsentVerification(models.Model):
    """An address whose verification mail failed, and which the jobs keep trying."""

    address = models.OneToOneField("account.EmailAddress", models.CASCADE, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    next_attempt_at = models.DateTimeField()


class AuditEvent(models.Model):
    """Who did what to an organisation or to the platform."""

    organisation = models.ForeignKey(Organisation, models.PROTECT, null=True, blank=True, related_name="events")
    actor = models.CharField(max_length=254)  # text, so that it outlives the account
    action = models.CharField(max_length=64)
    details = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["organisation", "id"], name="event_by_organisation")]

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"
