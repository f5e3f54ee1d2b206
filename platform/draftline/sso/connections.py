"""Setting and removing an organisation's provider."""

import re

from django.db import transaction

from draftline.accounts import audit_log, roles, suspension
from draftline.accounts.models import Membership, Organisation
from draftline.accounts.roles import Ability, Role
from draftline.core import encryption
from draftline.core.errors import DraftlineError, conflict
from draftline.sso import domains, oidc
from draftline.sso.models import Connection, new_token
from draftline.sso.providers import Provider

DEFAULT_ROLES = (Role.DEVELOPER, Role.BILLING)  # an owner is always chosen by name


def of(organisation: Organisation) -> Connection | None:
    return Connection.objects.filter(organisation=organisation).first()


def probe(by: Membership, issuer: str) -> None:
    """Refuse a new issuer that does not work. It calls the provider, so call it with no transaction open."""
    issuer, old = _allowed_issuer(by, issuer), of(by.organisation)
    if not (old and old.issuer == issuer):
        oidc.discover(Provider(by.organisation, issuer, client_id="", secret=None, domains=()))


@transaction.atomic
def save(by: Membership, *, issuer: str, client_id: str, secret: str, default_role: str) -> None:
    """Set the provider. An empty secret keeps the stored one."""
    by = roles.locked(by, Ability.OWN)
    issuer, old = _allowed_issuer(by, issuer), of(by.organisation)
    _check(client_id, secret, default_role)
    fields = {"issuer": issuer, "client_id": client_id, "default_role": default_role}
    audit_log.record(by.user, "sso.provider_set", by.organisation, **fields, new_secret=bool(secret))
    if not (old and (old.issuer, old.client_id) == (issuer, client_id)):
        _refuse_if_required(old)
        if not secret:  # or the stored one could be sent to anybody
            raise DraftlineError("A new issuer or client ID needs its secret.", param="secret")
        fields["stamp"] = new_token()
    if secret:
        fields["sealed_secret"] = encryption.seal(secret)
    Connection.objects.update_or_create(organisation=by.organisation, defaults=fields)


@transaction.atomic
def remove(by: Membership) -> None:
    """Remove the provider, which ends the sessions that it opened. Members stay, and so do their links to it."""
    roles.locked(by, Ability.OWN)
    if connection := of(by.organisation):
        _refuse_if_required(connection)
        connection.delete()
        audit_log.record(by.user, "sso.provider_removed", by.organisation, issuer=connection.issuer)


def _allowed_issuer(by: Membership, typed: str) -> str:
    roles.require(by, Ability.OWN)
    suspension.check(by.organisation.suspended_for)
    if not domains.proved().filter(organisation=by.organisation).exists():
        raise conflict("First prove a mail domain.")
    issuer = typed.strip().removesuffix("/.well-known/openid-configuration").rstrip("/")
    if not re.fullmatch(r"https?://[!-~]{1,492}", issuer) or {"?", "#"} & set(issuer):
        raise DraftlineError("The issuer is an address such as https://id.example.com, with no query.", param="issuer")
    return issuer


def _check(client_id: str, secret: str, default_role: str) -> None:
    if not re.fullmatch("[ -~]{1,255}", client_id):
        raise DraftlineError("The client ID has up to 255 ASCII characters.", param="client_id")
    if not re.fullmatch("[ -~]{0,1024}", secret):
        raise DraftlineError("The client secret has up to 1,024 ASCII characters.", param="secret")
    if default_role not in DEFAULT_ROLES:
        raise DraftlineError(f"The default role is {' or '.join(DEFAULT_ROLES)}.", param="default_role")


def _refuse_if_required(connection: Connection | None) -> None:
    if connection and connection.is_required:
        raise conflict("Single sign-on is required. Stop requiring it before you replace or remove its provider.")
