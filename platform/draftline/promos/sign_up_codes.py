"""The promo code of a sign-up link. It waits in SQL, because the address may be verified in another browser."""

from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, QueryDict

from draftline.accounts import organisations
from draftline.accounts.models import Organisation, User
from draftline.core.errors import DraftlineError
from draftline.promos import redeeming
from draftline_billing.errors import BillingError
from draftline_billing.models import WaitingCode
from draftline_billing.promos import promo_codes

PARAMETER = "promo"


def carried_by(request: HttpRequest) -> str | None:
    """The code in the sign-up form or in a link, which is remembered while the visitor looks around.

    It is not looked up: that would be a guess with no limit.
    """
    if not (typed := request.POST.get(PARAMETER) or request.GET.get(PARAMETER)):
        return request.session.get(PARAMETER)
    if code := promo_codes.well_formed(typed):
        request.session[PARAMETER] = code
    return code


def forget(request: HttpRequest) -> str | None:
    """Drop the code that the session remembers, and return it."""
    code: str | None = request.session.pop(PARAMETER, None)
    return code


def carried_in(address: str) -> str | None:
    """The code in the address to which a sign-in through another site is to return."""
    return promo_codes.well_formed(QueryDict(address.partition("?")[2]).get(PARAMETER, ""))


def keep(code: str | None, organisation: Organisation) -> None:
    if code:
        WaitingCode.objects.update_or_create(wallet_id=organisation.wallet_id, defaults={"code": code})


def keep_for_retry(code: str, organisation: Organisation, refusal: BillingError | DraftlineError) -> None:
    """Keep a code that was refused only for lack of a card or a GitHub account."""
    if needs := promo_codes.NEEDS.get(refusal.code):
        terms = {"code": promo_codes.normalise(code), "needs": needs}
        WaitingCode.objects.update_or_create(wallet_id=organisation.wallet_id, defaults=terms)


def waiting_in(organisation: Organisation) -> QuerySet[WaitingCode]:
    return WaitingCode.objects.filter(wallet=organisation.wallet_id)


def redeem_waiting(request: HttpRequest, user: User, organisation: Organisation | None = None) -> None:
    """Redeem the code that this person came with, as soon as they may, and tell them what happened."""
    untried = organisation is None  # at a sign-in, one that waits for a card is not tried again
    organisation = organisation or organisations.of_user(user)
    waiting = waiting_in(organisation).first()
    if (
        waiting is None
        or (untried and waiting.needs)
        or (settings.MAIL_ENABLED and redeeming.awaits_verification(user))
    ):
        return
    with transaction.atomic():
        deleted, _ = waiting.delete()
        if not deleted:  # another tab was first
            return
        try:
            grant = redeeming.redeem(organisation, waiting.code, user, request.META["REMOTE_ADDR"])
        except (BillingError, DraftlineError) as refusal:
            keep_for_retry(waiting.code, organisation, refusal)
            messages.warning(request, f"The promo code {waiting.code} was not redeemed. {refusal.message}")
        else:
            messages.success(request, f"The promo code {waiting.code} was redeemed. {redeeming.announcement(grant)}")
