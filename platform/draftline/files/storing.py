"""Storing, finding and deleting files."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO

from django.conf import settings
from django.core.files import File as Content
from django.core.files.storage import default_storage
from django.db.models import QuerySet
from django.utils import timezone

from draftline.core.errors import DraftlineError, not_found
from draftline.files.models import File
from draftline_billing.database import total

LONGEST_LIFE = timedelta(days=30)


def is_on() -> bool:
    return True


def require_on() -> None:
    if not is_on():
        raise DraftlineError("Batches are off.", status=403, code="batches_off")


def quota_bytes() -> int:
    return int(settings.FILES_MIB) << 20


def kept(organisation_id: int) -> QuerySet[File]:
    return File.objects.filter(organisation=organisation_id, is_published=True, expires_at__gt=timezone.now())


def used_bytes(organisation_id: int) -> int:
    return total(kept(organisation_id), "size")


def find(organisation_id: int, public_id: str, param: str = "file_id") -> File:
    if file := kept(organisation_id).filter(public_id=public_id).first():
        return file
    raise not_found("There is no such file.", param=param)


def put(organisation_id: int, content: IO[bytes], filename: str, purpose: File.Purpose) -> File:
    """Store a file's bytes, whatever the quota. The sweep deletes it unless it is published within a few hours."""
    stored, now = Content(content), timezone.now()
    file = File.objects.create(
        public_id=f"file-{secrets.token_hex(16)}",
        organisation_id=organisation_id,
        filename=filename,
        purpose=purpose,
        size=stored.size,
        created_at=now,
        expires_at=now + timedelta(hours=3),
    )
    default_storage.save(file.public_id, stored)
    return file


def publish(file: File, life: timedelta = LONGEST_LIFE) -> None:
    """Show a file to its organisation. Call it in the transaction that needs the file."""
    file.is_published, file.expires_at = True, file.created_at + life
    file.save(update_fields=["is_published", "expires_at"])


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """A file's bytes, seekable and not held in memory. It raises FileNotFoundError if they have been deleted."""
    with default_storage.open(file.public_id) as content:
        yield content.file


def delete_all(organisation_id: int) -> None:
    """Delete an organisation's files at once. The sweep then erases their bytes."""
    File.objects.filter(organisation=organisation_id).update(expires_at=timezone.now())


def delete_expired() -> None:
    for file in File.objects.filter(expires_at__lte=timezone.now()):
        default_storage.delete(file.public_id)
        file.delete()
