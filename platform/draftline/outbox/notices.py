"""Notices to an organisation or a person. They are stored first, and a job mails them with no transaction open."""

import logging
import smtplib
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from allauth.account.models import EmailAddress
from django.conf import settings
from django.core import mail
from django.db import transaction
from django.db.models import Case, F, QuerySet, Value, When
from django.utils import timezone

from draftline.accounts.models import Organisation, User
from draftline.accounts.roles import ROLES_WITH, Ability
from draftline.core.sweeps import batches_of
from draftline.outbox.models import Notice
from draftline.outbox.webhooks import events as webhook_events
from draftline.site import profile

CLAIM_TIME = timedelta(minutes=10)  # after this, a notice whose sender died is tried again
FIRST_RETRY = timedelta(seconds=30)
LONGEST_RETRY = timedelta(minutes=30)
STALE_AFTER = timedelta(days=2)

Delivery = Notice.Delivery
logger = logging.getLogger(__name__)


Events = Mapping[str, Mapping[str, Any]]  # each webhook event's data, by its type


class Draft(NamedTuple):
    notice: Notice
    events: Events


class _ServerDown(Exception):
    pass


def queue(organisation: Organisation, *, key: str, subject: str, body: str, **more: Any) -> None:
    """Mail an organisation, once for each `key`. Call it in the transaction that makes the news true."""
    queue_all([draft(organisation.pk, key=key, subject=subject, body=body, **more)])


def draft(
    organisation_id: int, *, key: str, subject: str, body: str, events: Events | None = None, **more: Any
) -> Draft:
    """A notice, and the events that tell the organisation's webhook endpoints the same."""
    notice = Notice(organisation_id=organisation_id, key=key, subject=_one_line(subject), body=body, **more)
    return Draft(notice, events or {})


def queue_all(drafts: Iterable[Draft]) -> None:
    """Like `queue`, for a batch of drafts in a fixed number of statements."""
    if not (by_key := {each.notice.key: each for each in drafts}):
        return
    with transaction.atomic(savepoint=False):
        started = timezone.now()
        Notice.objects.bulk_create((each.notice for each in by_key.values()), ignore_conflicts=True)
        # A sweep can draft a notice again long after its deliveries have been deleted, so only a new one has events.
        new = Notice.objects.filter(key__in=by_key, created_at__gte=started).order_by("pk")
        webhook_events.publish_all(
            [
                webhook_events.Event(organisation_id, kind, data, _event_key(pk, kind))
                for pk, key, organisation_id in new.values_list("pk", "key", "organisation")
                for kind, data in by_key[key].events.items()
            ]
        )


def event_id(notice_id: int, kind: str) -> str:
    """The id of the event of this type that went with a notice."""
    return webhook_events.id_of(_event_key(notice_id, kind))


def _event_key(notice_id: int, kind: str) -> str:
    return f"notice:{notice_id}:{kind}"


def tell(user: User, subject: str, body: str) -> None:
    """Mail one person, and show them the body on their next page. Call it as `queue` is called."""
    Notice.objects.create(user=user, key=f"person:{uuid.uuid4()}", subject=_one_line(subject), body=body)


def take_unshown(user: User) -> list[str]:
    unshown = dict(user.notices.filter(is_shown=False).order_by("pk").values_list("pk", "body"))
    if unshown:
        Notice.objects.filter(pk__in=unshown).update(is_shown=True)
    return list(unshown.values())


def _one_line(subject: str) -> str:
    return " ".join(subject.split())[:200]


def send_due() -> None:
    now = timezone.now()
    waiting = Notice.objects.filter(delivery=Delivery.WAITING)
    if not settings.MAIL_ENABLED:
        _finish(waiting, unless_sent=Delivery.MAIL_OFF)  # or they would all go out when mail is switched on
        return
    due = waiting.filter(next_attempt_at__lte=now)
    _finish(due.filter(created_at__lt=now - STALE_AFTER), unless_sent=Delivery.FAILED)
    in_order = due.order_by("next_attempt_at")
    for notice in (each for ids in batches_of(in_order) for each in in_order.filter(pk__in=ids)):
        # Of two processes that read the same notice, only one finds its attempts unchanged.
        unclaimed = waiting.filter(pk=notice.pk, attempts=notice.attempts)
        if not unclaimed.update(attempts=F("attempts") + 1, next_attempt_at=timezone.now() + CLAIM_TIME):
            continue
        try:
            _send(notice)
        except _ServerDown as error:
            logger.warning("The mail server cannot be reached, so notices wait: %s", error)
            _retry_later(notice)
            return


def addresses_of(organisation_id: int, ability: Ability = Ability.PAY) -> list[str]:
    """The verified addresses of the members who have an ability."""
    return _addresses(user__memberships__organisation=organisation_id, user__memberships__role__in=ROLES_WITH[ability])


def is_refused_address(error: Exception) -> bool:
    """Whether sending failed for good, and because of the address: trying again would not help."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    return not isinstance(error, OSError)  # the address cannot be written in a header


def _addresses(**whose: object) -> list[str]:
    """One verified address for each person: their primary one, if that is verified."""
    verified = EmailAddress.objects.filter(verified=True, user__is_active=True, **whose)
    return sorted(dict(verified.order_by("primary", "-pk").values_list("user", "email")).values())


def _recipients(notice: Notice) -> list[str]:
    if notice.organisation_id is None:
        return _addresses(user=notice.user_id)
    members = addresses_of(notice.organisation_id, Ability.SEE if notice.to_everyone else Ability.PAY)
    return sorted({*members, *notice.statement.contacts()}) if notice.statement else members


def _send(notice: Notice) -> None:
    addresses = _recipients(notice)
    for address in addresses:
        if address not in notice.finished_addresses:
            _send_copy(notice, address)
    if set(addresses) <= set(notice.finished_addresses):
        _finish(Notice.objects.filter(pk=notice.pk), unless_sent=Delivery.FAILED if addresses else Delivery.NO_ADDRESS)
    else:
        _retry_later(notice)


def _send_copy(notice: Notice, address: str) -> None:
    """Mail one address, on a connection of its own: a server that hangs up on one still takes the next."""
    connection = mail.get_connection()
    try:
        connection.open()
    except OSError as error:  # smtplib's errors are among these
        raise _ServerDown(error) from error
    try:
        subject = profile.subject(notice.subject)
        headers = {"Auto-Submitted": "auto-generated"}
        message = mail.EmailMessage(subject, notice.body, to=[address], headers=headers, connection=connection)
        for file in notice.statement.files().values() if notice.statement else ():
            message.attach(*file)
        message.send()
        notice.sent_at = notice.sent_at or timezone.now()
    except (OSError, ValueError) as error:
        logger.warning("Notice %s was not accepted for one of its addresses: %r", notice.pk, error)
        if not is_refused_address(error):
            return
    finally:
        with suppress(OSError):  # a failed goodbye does not unsend the mail
            connection.close()
    notice.finished_addresses.append(address)
    notice.save(update_fields=["sent_at", "finished_addresses"])


def _retry_later(notice: Notice) -> None:
    wait_seconds = min(FIRST_RETRY.total_seconds() * 2 ** min(notice.attempts, 20), LONGEST_RETRY.total_seconds())
    Notice.objects.filter(pk=notice.pk).update(next_attempt_at=timezone.now() + timedelta(seconds=wait_seconds))


def _finish(notices: QuerySet[Notice], *, unless_sent: Notice.Delivery) -> None:
    if notices.exists():  # on SQLite, even an update of no rows takes the write lock
        notices.update(delivery=Case(When(sent_at=None, then=Value(unless_sent)), default=Value(Delivery.SENT)))
