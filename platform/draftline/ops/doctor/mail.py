import smtplib
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core import mail

from draftline.accounts.models import UnsentVerification
from draftline.ops.doctor.findings import TIMEOUT_SECONDS, Broken, Noted


def server(*, has_tables: bool) -> str:
    """It signs in and names the sender, and sends nothing."""
    if not settings.MAIL_ENABLED:
        promos = " Promo codes are refused for an address that is not verified." if settings.PRODUCTION else ""
        raise Noted(
            f"Off, so addresses are not verified and nothing is mailed.{promos} Set DRAFTLINE_SMTP_URL to have it."
        )
    waiting = UnsentVerification.objects.count() if has_tables else 0
    stranded = f" New users who wait for their first mail: {waiting:,}." if waiting else ""
    where, sender = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}", parseaddr(settings.DEFAULT_FROM_EMAIL)[1]
    try:
        backend: Any = mail.get_connection(timeout=TIMEOUT_SECONDS)
        with backend:
            backend.connection.ehlo_or_helo_if_needed()
            code, reply = backend.connection.mail(sender)
    except smtplib.SMTPAuthenticationError:
        raise Broken(
            f"{where} refused to sign us in.{stranded}", "Correct the password in DRAFTLINE_SMTP_URL."
        ) from None
    except OSError as error:
        remedy = "Check the host and the port in DRAFTLINE_SMTP_URL, and whether it needs smtp+tls:// or smtps://."
        raise Broken(f"Cannot use {where}: {error}.{stranded}", remedy) from None
    if code != 250:
        cause = f"{where} takes no mail from {sender}: {code} {reply.decode(errors='replace')}.{stranded}"
        raise Broken(cause, "Set DRAFTLINE_MAIL_FROM to an address that it may send from.")
    if waiting:
        remedy = "The jobs try again each minute. If this stays, their log has what the server said."
        raise Broken(f"{where} answers, but mail has failed.{stranded}", remedy)
    return f"{where} takes mail from {sender}."
