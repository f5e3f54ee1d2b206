"""Storing, finding and deleting files.

A file's row is committed before its bytes are written, and deleted after they are erased. So whatever crashes, the
sweep knows of every byte.
"""

import logging
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import IO, Any

from django.conf import settings
from django.core.files import File as Content
from django.core.files.storage import storages
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from draftline.core.errors import DraftlineError, not_found
from draftline.files.models import File
from draftline_billing.database import in_batches, total

LONGEST_LIFE = timedelta(days=30)
UNPUBLISHED_LIFE = timedelta(hours=3)
ID_PATTERN = r"file-[0-9a-f]{32}"
WHY_OFF = (
    "Batches are off on this site, as it has no shared storage for their files. "
    "Its operator can switch them on by setting DRAFTLINE_FILES_URL."
)
SWEEP_SECONDS = 60

logger = logging.getLogger(__name__)


def is_on() -> bool:
    return bool(settings.FILES_ON)


def require_on() -> None:
    if not is_on():
        raise DraftlineError(WHY_OFF, status=403, code="batches_off")


def storage() -> Any:
    """A `Folder` or a `Bucket`."""
    return storages["default"]


def quota_bytes() -> int:
    return int(settings.FILES_MIB) << 20


def kept(organisation_id: int) -> QuerySet[File]:
    return File.objects.filter(organisation=organisation_id, is_published=True, expires_at__gt=timezone.now())


def used_bytes(organisation_id: int) -> int:
    return total(kept(organisation_id), "size")


def find(organisation_id: int, public_id: str, param: str = "file_id") -> File:
    require_on()
    if re.fullmatch(ID_PATTERN, public_id) and (file := kept(organisation_id).filter(public_id=public_id).first()):
        return file
    raise not_found("Your organisation has no file with that id. It may have expired, or been deleted.", param=param)


def put(organisation_id: int, content: IO[bytes], filename: str, purpose: File.Purpose) -> File:
    """Store a file's bytes, whatever the quota. The sweep deletes it unless it is published within a few hours.

    Call it outside any transaction.
    """
    now = timezone.now()
    with transaction.atomic(durable=True):
        file = File.objects.create(
            # Ids sort by time, so a list can go on after a file that has since been deleted.
            public_id=f"file-{time.time_ns() // 1000:014x}{secrets.token_hex(9)}",
            organisation_id=organisation_id,
            filename=filename[:255],
            purpose=purpose,
            size=content.seek(0, os.SEEK_END),
            created_at=now,
            expires_at=now + UNPUBLISHED_LIFE,
        )
    try:
        with _reaching_storage():
            storage().save(file.storage_name, Content(content))
    except DraftlineError:
        # Part of it may be filling a disk. The minute is for a write that timed out, and may yet land.
        File.objects.filter(pk=file.pk).update(expires_at=timezone.now() + timedelta(minutes=1))
        raise
    return file


def publish(file: File, life: timedelta = LONGEST_LIFE) -> None:
    """Show a file to its organisation. Call it in the transaction that needs the file."""
    file.is_published, file.expires_at = True, file.created_at + min(life, LONGEST_LIFE)
    not_yet_swept = File.objects.filter(pk=file.pk, expires_at__gt=timezone.now())
    if not not_yet_swept.update(is_published=True, expires_at=file.expires_at):
        raise storage_unavailable()


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """A file's bytes, seekable and not held in memory. It raises FileNotFoundError if they have been deleted."""
    with ExitStack() as stack:
        with _reaching_storage(FileNotFoundError):
            content = stack.enter_context(storage().open(file.storage_name)).file
        yield content


def pieces(file: File, piece_bytes: int) -> Iterator[bytes]:
    """A file's bytes, each piece read when it is asked for. Nothing is held open in between, and no query is made."""
    for start in range(0, file.size, piece_bytes):
        size = min(piece_bytes, file.size - start)
        try:
            with _reaching_storage(FileNotFoundError):
                if len(piece := storage().read(file.storage_name, start, size)) != size:
                    raise OSError(f"{file.storage_name} is not of its recorded size")
        except FileNotFoundError:
            raise not_found("This file's content is no longer stored.", param="file_id") from None
        yield piece


def delete(file: File) -> None:
    """Hide a file, and erase it. If the storage fails, or a batch has yet to read it, the sweep erases it later."""
    File.objects.filter(pk=file.pk).update(expires_at=timezone.now())
    _try_to_erase(file)


def delete_all(organisation_id: int) -> None:
    """Hide an organisation's files at once. The sweep then erases their bytes."""
    kept(organisation_id).update(expires_at=timezone.now())  # one that is being written must keep its row


def delete_expired() -> None:
    """Erase the files that have expired or been deleted, and any that were published as their organisation closed."""
    if not is_on():
        return  # their bytes are out of reach, so their rows must stay
    due = Q(expires_at__lte=timezone.now()) | Q(is_published=True, organisation__closed_at__isnull=False)
    stop_at = time.monotonic() + SWEEP_SECONDS  # in an outage each one takes a timeout, and other jobs share the thread
    for pk, organisation_id, public_id in in_batches(File.objects.filter(due), "pk", "organisation", "public_id"):
        _try_to_erase(File(pk=pk, organisation_id=organisation_id, public_id=public_id))
        if time.monotonic() > stop_at:
            return


def storage_unavailable() -> DraftlineError:
    message = "The service cannot use its storage for files. Try again in a moment."
    return DraftlineError(message, status=503, code="storage_unavailable", headers={"retry-after": "5"})


def _try_to_erase(file: File) -> None:
    unread = {"organisation__batches__input_file_id": file.public_id, "organisation__batches__status": "validating"}
    if File.objects.filter(pk=file.pk, **unread).exists():
        return
    with suppress(DraftlineError), _reaching_storage():
        storage().delete(file.storage_name)
        File.objects.filter(pk=file.pk).delete()


@contextmanager
def _reaching_storage(*passed_on: type[Exception]) -> Iterator[None]:
    """Turn a failure of the storage into a 503. Its cause is for the operator, so it goes to the log."""
    try:
        yield
    except passed_on:
        raise
    except storage().failures as error:
        logger.error("Cannot use %s for files: %s: %s", storage(), type(error).__name__, error)
        raise storage_unavailable() from error
