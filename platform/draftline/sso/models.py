"""The tables of mail domains, organisations' providers, and the people for whom a provider has vouched."""

import secrets

from django.db import models
from django.db.models import Q

from draftline.accounts.models import Membership, Organisation, User


def new_token() -> str:
    return secrets.token_hex(16)


class Domain(models.Model):
    """An organisation's claim to a mail domain. Any number may claim one, and only one can have proved it."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="sso_domains")
    name = models.CharField(max_length=253)
    token = models.CharField(max_length=32, default=new_token)
    proved_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organisation", "name"], name="one_claim_a_domain"),
            models.UniqueConstraint(fields=["name"], condition=Q(proved_at__isnull=False), name="one_proof_a_domain"),
        ]

    @property
    def record_name(self) -> str:
        return f"_draftline.{self.name}"

    @property
    def record_value(self) -> str:
        return f"draftline-domain={self.token}"


class Connection(models.Model):
    """An organisation's OpenID Connect provider, which serves all of its proved domains."""

    organisation = models.OneToOneField(Organisation, models.CASCADE, related_name="sso")
    issuer = models.CharField(max_length=500)
    client_id = models.CharField(max_length=255)
    sealed_secret = models.TextField()
    default_role = models.CharField(max_length=16, choices=Membership.Role)
    stamp = models.CharField(max_length=32, default=new_token)  # sessions' proofs carry it, so a new one ends them
    recovery_code_hash = models.CharField(max_length=64, blank=True)  # it has one exactly while it is required

    @property
    def is_required(self) -> bool:
        return bool(self.recovery_code_hash)


class Identity(models.Model):
    """The link from a provider's subject to an account.

    It outlives the membership and the account, so that someone who was removed cannot join again as a newcomer.
    """

    organisation = models.ForeignKey(Organisation, models.CASCADE, null=True, related_name="sso_identities")
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="sso_identities")
    client_hash = models.CharField(max_length=64)  # of the issuer and the client id, for which alone a subject holds
    subject = models.CharField(max_length=255)
    email = models.EmailField()

    class Meta:
        # The staff's provider has no organisation.
        constraints = [
            models.UniqueConstraint(fields=["organisation", "user"], name="one_identity_a_member"),
            models.UniqueConstraint(fields=["user"], condition=Q(organisation=None), name="one_identity_for_staff"),
            models.UniqueConstraint(fields=["subject", "client_hash", "organisation"], name="one_account_a_subject"),
        ]
