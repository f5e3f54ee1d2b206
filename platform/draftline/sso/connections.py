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


def save(by: Membership, *, issuer: str, client_id: str, secret: str, default_role: str) -> None:
    """Set the provider. An empty secret keeps the stored one. It may call the provider, so open no transaction."""
    roles.require(by, Ability.OWN)
    suspension.check(by.organisation.suspended_for)
    issuer = issuer.removesuffix("/.well-known/openid-configuration").rstrip("/")
    _check(issuer, client_id, secret, default_role)
    if not domains.proved().filter(organisation=by.organisation).exists():
        raise conflict("First prove a mail domain.")
    if _is_another_client(of(by.organisation), issuer, client_id, secret):
        oidc.discover(Provider(by.organisation, issuer, client_id, secret, domains=()))
    with transaction.atomic():
        roles.locked(by, Ability.OWN)
        fields = {"issuer": issuer, "client_id": client_id, "default_role": default_role}
        audit_log.record(by.user, "sso.provider_set", by.organisation, **fields, new_secret=bool(secret))
        if _is_another_client(of(by.organisation), issuer, client_id, secret):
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


def _check(issuer: str, client_id: str, secret: str, default_role: str) -> None:
    if not re.fullmatch(r"https?://[!-~]{1,492}", issuer) or {"?", "#"} & set(issuer):
        raise DraftlineError("The issuer is an address such as https://id.example.com, with no query.", param="issuer")
    if not re.fullmatch("[ -~]{1,255}", client_id):
        raise DraftlineError("The client ID has up to 255 ASCII characters.", param="client_id")
    if not re.fullmatch("[ -~]{0,1024}", secret):
        raise DraftlineError("The client secret has up to 1,024 ASCII characters.", param="secret")
    if default_role not in DEFAULT_ROLES:
        raise DraftlineError(f"The default role is {' or '.join(DEFAULT_ROLES)}.", param="default_role")


def _is_another_client(old: Connection | None, issuer: str, client_id: str, secret: str) -> bool:
    """Whether these replace the client. That is refused if it would lock people out, or give its secret away."""
    if old and (old.issuer, old.client_id) == (issuer, client_id):
        return False
    if old:
        _refuse_if_required(old)
    if not secret:
        raise DraftlineError("A new issuer or client ID needs its secret.", param="secret")
    return True


def _refuse_if_required(connection: Connection) -> None:
    if connection.is_required:
        raise conflict("Single sign-on is required. Stop requiring it before you replace or remove its provider.")
