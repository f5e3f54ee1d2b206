"""Retries the mail that verifies a new user's address, when it could not be sent at sign-up."""

import logging
from datetime import timedelta

from allauth.account.models import EmailAddress, EmailConfirmationHMAC
from django.conf import settings
from django.core import mail
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import UnsentVerification
from draftline.core import links
from draftline.outbox.notices import is_refused_address
from draftline.site import profile

TRIED_FOR = timedelta(days=7)
_RETRY = timedelta(minutes=1)

logger = logging.getLogger(__name__)


def keep(address: EmailAddress) -> None:
    UnsentVerification.objects.update_or_create(address=address, defaults={"next_attempt_at": timezone.now()})


def send_due() -> None:
    if not settings.MAIL_ENABLED or not UnsentVerification.objects.exists():
        return
    now = timezone.now()
    UnsentVerification.objects.filter(created_at__lt=now - TRIED_FOR).delete()
    UnsentVerification.objects.filter(address__verified=True).delete()
    for unsent in UnsentVerification.objects.filter(next_attempt_at__lte=now).select_related("address"):
        as_read = UnsentVerification.objects.filter(pk=unsent.pk, next_attempt_at=unsent.next_attempt_at)
        if not as_read.update(next_attempt_at=timezone.now() + _RETRY):  # another process has it
            continue
        try:
            _send(unsent.address)
        except (OSError, ValueError) as error:
            logger.warning("A verification still cannot be mailed: %r", error)
            if not is_refused_address(error):
                return
        unsent.delete()


def _send(address: EmailAddress) -> None:
    link = links.absolute(reverse("account_confirm_email", args=[EmailConfirmationHMAC(address).key]))
    body = f"Our mail was down when you gave us this address. Sorry for the wait. Confirm it here:\n\n{link}\n"
    mail.send_mail(profile.subject("Confirm your address"), body, None, [address.email])
