"""Storing a notice for an organisation or a person. `sending` mails it."""

import uuid
from typing import Any

from draftline.accounts.models import Organisation, User
from draftline.outbox.models import Notice


def queue(organisation: Organisation, *, key: str, subject: str, body: str, **more: Any) -> None:
    """Mail an organisation, once for each `key`. Call it in the transaction that makes the news true."""
    notice = Notice(organisation=organisation, key=key, subject=_one_line(subject), body=body, **more)
    Notice.objects.bulk_create([notice], ignore_conflicts=True)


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
