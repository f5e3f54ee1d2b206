"""Whose card is charged, and who gets the receipts. Both follow a person, whatever becomes of their address."""

from django.db.models import QuerySet

from draftline.accounts.models import Membership, User
from draftline_billing.payments import auto_top_up, cards, customers
from draftline_billing.payments.models import CardSetup, Customer


def card_of(member: Membership) -> str:
    """The name of auto top-up's card if this member saved it, so that `forget` would remove it. Otherwise empty."""
    terms = auto_top_up.of_wallet(member.organisation.wallet_id)
    is_theirs = terms and terms.card_setup_id and _setups_of(member).filter(pk=terms.card_setup_id).exists()
    return terms.card if terms and is_theirs else ""


def forget(member: Membership) -> None:
    """Remove the cards of a member who no longer pays for an organisation, and send its receipts to another."""
    organisation, user = member.organisation, member.user
    cards.forget(_setups_of(member), f"{user.email}, who saved its card, no longer manages payments here.")
    others = organisation.memberships.filter(user__is_active=True).exclude(pk=member.pk).order_by("pk")
    if heir := others.filter(role=Membership.Role.OWNER).first() or others.filter(role=Membership.Role.BILLING).first():
        theirs = Customer.objects.filter(wallet=organisation.wallet_id, person=user.pk)
        customers.redirect_receipts(theirs, heir.user.pk, heir.user.email)


def follow_address(user: User) -> None:
    customers.redirect_receipts(Customer.objects.filter(person=user.pk), user.pk, user.email)


def _setups_of(member: Membership) -> QuerySet[CardSetup]:
    return cards.of_wallet(member.organisation.wallet_id).filter(person=member.user_id)
