"""The promo code of a sign-up link. It waits in SQL, because the address may be verified in another browser."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest

from draftline.accounts import credit, organisations, redeemers
from draftline.accounts.models import Organisation, User
from draftline_billing import promos
from draftline_billing.errors import BillingError
from draftline_billing.models import WaitingCode

PARAMETER = "promo"


def carried_by(request: HttpRequest) -> str | None:
    """The code in a link or in the sign-up form. It is not looked up: that would be a guess with no limit."""
    return promos.well_formed(request.POST.get(PARAMETER) or request.GET.get(PARAMETER, ""))


def keep(request: HttpRequest, organisation: Organisation) -> None:
    if code := carried_by(request):
        WaitingCode.objects.create(wallet_id=organisation.wallet_id, code=code)


def redeem_waiting(request: HttpRequest, user: User) -> None:
    """Redeem the code that this person signed up with, as soon as they may, and tell them what happened."""
    waiting = WaitingCode.objects.filter(wallet__organisation__memberships__user=user).first()
    if waiting is None or redeemers.awaits_verification(user):
        return
    with transaction.atomic():
        deleted, _ = waiting.delete()
        if not deleted:  # another tab was first
            return
        try:
            grant = credit.redeem(organisations.of_user(user), waiting.code, user, request.META["REMOTE_ADDR"])
        except BillingError as refusal:
            messages.warning(request, f"The promo code {waiting.code} was not redeemed. {refusal.message}")
        else:
            messages.success(request, f"The promo code {waiting.code} was redeemed. {credit.announcement(grant)}")
