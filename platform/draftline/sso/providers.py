"""The providers through which people can sign in: each organisation's own, and the operator's for staff."""

import hashlib
from dataclasses import dataclass, field

from django.conf import settings

from draftline.accounts.models import Organisation
from draftline.core import encryption
from draftline.sso import domains
from draftline.sso.models import Connection


@dataclass(frozen=True)
class Provider:
    organisation: Organisation | None  # None for the staff's
    issuer: str
    client_id: str
    secret: str | None = field(repr=False)  # None if it can no longer be decrypted
    domains: tuple[str, ...]

    @property
    def client_hash(self) -> str:
        return hashlib.sha256(f"{self.issuer} {self.client_id}".encode()).hexdigest()

    @property
    def stamp(self) -> str:
        """What a session's proof from this provider carries."""
        return self.organisation.sso.stamp if self.organisation else self.client_hash

    def serves(self, email: str) -> bool:
        return email.rpartition("@")[2] in self.domains


def of_staff() -> Provider | None:
    return Provider(None, **settings.STAFF_SSO) if settings.STAFF_SSO else None


def of_organisation(slug: str) -> Provider | None:
    """An organisation's provider, while it has a proved domain to vouch for."""
    connection = Connection.objects.select_related("organisation").filter(organisation__slug=slug).first()
    names = tuple(domains.proved().filter(organisation__slug=slug).order_by("name").values_list("name", flat=True))
    if not (connection and names):
        return None
    secret = encryption.unseal(connection.sealed_secret)
    return Provider(connection.organisation, connection.issuer, connection.client_id, secret, names)


def for_address(email: str) -> Provider | None:
    """The provider for an address's domain. A subdomain is another domain."""
    name = email.rpartition("@")[2].lower()
    slug = domains.proved().filter(name=name).values_list("organisation__slug", flat=True).first()
    if provider := of_organisation(slug) if slug else None:
        return provider
    return staffs if (staffs := of_staff()) and name in staffs.domains else None
