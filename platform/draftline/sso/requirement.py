"""Requiring single sign-on, and the ways back in. `accounts/session_reach.py` enforces it."""

import secrets

from django.db import transaction
from django.http import HttpRequest

from draftline.accounts import audit_log, credentials, roles, session_reach
from draftline.accounts.models import Membership, Organisation, TemporarySecret, User
from draftline.accounts.roles import Ability, Role
from draftline.core.errors import DraftlineError, conflict
from draftline.outbox import notices
from draftline.sso.models import Connection


@transaction.atomic
def start(request: HttpRequest, by: Membership) -> str:
    """Require single sign-on, and return a new recovery code. Any earlier code stops working."""
    organisation = roles.locked(by, Ability.OWN).organisation
    connection = Connection.objects.filter(organisation=organisation).first()
    if not (connection and session_reach.has_proof(request, connection.stamp)):
        raise conflict("First sign in through the provider yourself, to show that it works.")
    audit_log.record(by.user, "sso.recovery_code_replaced" if connection.is_required else "sso.required", organisation)
    playground = TemporarySecret.objects.filter(key__organisation=organisation, key__is_playground=True)
    if not connection.is_required:
        playground.exclude(holder=by.user).delete()
    code = "-".join(secrets.token_hex(4) for _ in range(4))
    connection.recovery_code_hash = credentials.hash_secret(code)
    connection.save(update_fields=["recovery_code_hash"])
    return code


@transaction.atomic
def stop(by: Membership) -> None:
    _stop(roles.locked(by, Ability.OWN).organisation, by.user, "an owner's choice")


@transaction.atomic
def recover(by: Membership, code: str) -> None:
    """Stop requiring it, for an owner who cannot get through the provider."""
    organisation = roles.locked(by, Ability.OWN).organisation
    code_hash = credentials.hash_secret(code.strip().lower())
    if not Connection.objects.filter(organisation=organisation, recovery_code_hash=code_hash).exists():
        raise DraftlineError("That is not the recovery code. If it is lost, ask the staff of this site.", param="code")
    _stop(organisation, by.user, "the recovery code")


@transaction.atomic
def stop_as_staff(organisation: Organisation) -> None:
    roles.lock_team(organisation)
    if not _stop(organisation, None, "the staff of this site"):
        raise conflict(f"{organisation.slug} does not require single sign-on.")


def _stop(organisation: Organisation, actor: User | None, through: str) -> bool:
    required = Connection.objects.filter(organisation=organisation).exclude(recovery_code_hash="")
    if not required.update(recovery_code_hash=""):
        return False
    audit_log.record(actor, "sso.no_longer_required", organisation, through=through)
    news = f"“{organisation.name}” no longer requires single sign-on"
    for owner in organisation.memberships.filter(role=Role.OWNER).select_related("user"):
        notices.tell(owner.user, news, f"{news}, through {through}. Its audit log says who did that.")
    return True
