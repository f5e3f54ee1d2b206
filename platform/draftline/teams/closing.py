"""Closing an organisation or an account. The ledger and the receipts stay, as the books must still balance."""

from django.db import transaction
from django.utils import timezone

from draftline.accounts import audit_log, roles, suspension
from draftline.accounts.models import Membership, Organisation, User
from draftline.accounts.roles import Ability
from draftline.batches import batches
from draftline.contracts import terms
from draftline.core.errors import DraftlineError, conflict
from draftline.files import storing
from draftline.fleet.rent import report
from draftline.keys import api_keys
from draftline.outbox import notices
from draftline.outbox.webhooks import endpoints
from draftline.statements import details
from draftline.stored_responses import stores
from draftline.teams import members
from draftline.tuning import consent
from draftline_billing.ledger import wallets
from draftline_billing.money import format_usd
from draftline_billing.payments import auto_top_up, cards, checkout, invoices


def close_organisation(by: Membership) -> None:
    roles.require(by, Ability.OWN)
    _cancel_checkouts(by.organisation)
    _close(by)


def close_account(user: User) -> None:
    """Delete a user. The organisations in which they are alone close, and they leave the others."""
    if user.is_staff:
        raise DraftlineError("A staff account cannot be closed. First ask another admin to take away its staff status.")
    memberships = user.memberships.select_related("organisation").order_by("organisation")
    for member in filter(is_alone, memberships):
        _cancel_checkouts(member.organisation)
    with transaction.atomic():
        for member in memberships.all():
            roles.lock_team(member.organisation)
            if is_alone(member):
                _close(member)
            else:
                members.remove(member, member)
        audit_log.record(user, "account.closed", None)
        user.delete()


def is_alone(member: Membership) -> bool:
    return member.role == Membership.Role.OWNER and member.organisation.memberships.count() == 1


@transaction.atomic
def _close(by: Membership) -> None:
    organisation = roles.locked(by, Ability.OWN).organisation
    _check_nothing_is_open(organisation)
    for key in organisation.keys.filter(revoked_at=None):
        api_keys.revoke(key, by.user)
    auto_top_up.turn_off(organisation.wallet_id)
    cards.forget(cards.of_wallet(organisation.wallet_id))
    consent.choose(organisation, by.user, days=None)
    stores.choose(by, days=None)
    batches.forget_all(organisation.pk)
    storing.delete_all(organisation.pk)
    endpoints.delete_all(by)
    details.add_contacts(organisation, notices.addresses_of(organisation.pk))  # for the last statement
    for member in organisation.memberships.exclude(pk=by.pk).select_related("user"):
        body = f"{by.user.email} closed the organisation “{organisation.name}”. Its keys have stopped working."
        notices.tell(member.user, f"“{organisation.name}” is closed", body)
    organisation.invitations.all().delete()
    organisation.sso_domains.all().delete()
    organisation.sso_identities.all().delete()
    if hasattr(organisation, "sso"):
        organisation.sso.delete()
    organisation.tokens.all().delete()
    organisation.memberships.all().delete()
    if organisation.wallet.is_invoiced:  # last, as a wallet is locked after its customer
        terms.set_line(organisation, 0, by.user)
        _check_nothing_is_open(organisation)
        invoices.apply_other_credit(organisation.wallet_id)
    organisation.closed_at = timezone.now()
    organisation.save(update_fields=["closed_at"])
    audit_log.record(by.user, "organisation.closed", organisation)


def _cancel_checkouts(organisation: Organisation) -> None:
    """Cancel open payments. It calls Stripe, so it must come before the transaction."""
    if paid := checkout.cancel_open(organisation.wallet_id):
        amount = format_usd(sum(payment.credit_nanos for payment in paid))
        message = f"A top-up of {amount} has just reached {organisation.name}. Nothing was closed, in case you want it."
        raise conflict(message, code="invalid_request")


def _check_nothing_is_open(organisation: Organisation) -> None:
    """Refuse to close an organisation that is suspended, rents a pool, is in debt or has a payment under way."""
    suspension.check(organisation.suspended_for)
    if report.pools_of(organisation).exists() or organisation.rented_hours.filter(charged_at=None).exists():
        message = f"{organisation.name} rents a pool. Ask staff to end that, and wait for its last hour's rent."
        raise conflict(message, code="invalid_request")
    if (wallet := wallets.read(organisation.wallet_id)).balance_nanos < 0:
        message = f"{organisation.name} owes {format_usd(-wallet.balance_nanos)}. Settle that first."
        raise conflict(message, code="invalid_request")
    if wallet.is_invoiced and wallet.balance_nanos < wallet.reserved_nanos:
        raise conflict(
            f"{organisation.name} has requests running on its credit line. Stop them.", code="invalid_request"
        )
    if checkout.payments_under_way(organisation.wallet_id).exists():
        message = f"A payment for {organisation.name} is under way at the bank. Try again when it has arrived."
        raise conflict(message, code="invalid_request")
