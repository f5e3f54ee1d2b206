"""The check of the storage that holds batches' files."""

import secrets

from django.core.files.base import ContentFile
from django.utils import timezone

from draftline.files import storing
from draftline.files.models import File
from draftline.ops.doctor.findings import CheckFailed, CheckNote


def works() -> str:
    """Write, read and delete a file, and look for the newest that any process has stored."""
    if not storing.is_on():
        raise CheckNote(
            "Batches are off, as there is no shared storage. Set DRAFTLINE_FILES_URL to s3://BUCKET, or to "
            "file:///FOLDER if every gateway and jobs process has that folder."
        )
    storage, content = storing.storage(), secrets.token_bytes(16)
    newest = File.objects.filter(is_published=True, expires_at__gt=timezone.now()).order_by("pk").last()
    try:
        name = storage.save(f"doctor/{content.hex()}", ContentFile(content))
        try:
            is_read_back = storage.read(name, 0, len(content)) == content
        finally:
            storage.delete(name)
        is_deleted, has_newest = not storage.exists(name), not newest or storage.exists(newest.storage_name)
    except storage.failures as error:
        remedy = (
            "Check DRAFTLINE_FILES_URL. A folder needs room and the right to write. For S3, check the AWS_ "
            "variables, and that the key may put, get, delete and list."
        )
        raise CheckFailed(f"Cannot use {storage}: {error}", remedy) from None
    if not (is_read_back and is_deleted):
        raise CheckFailed(f"A file in {storage} was not read back, or stayed when deleted.", "Use no cache before it.")
    if newest and not has_newest and storing.kept(newest.organisation_id).filter(pk=newest.pk).exists():
        remedy = "Give every process the same storage. If it has moved, or the database was restored, copy its files."
        raise CheckFailed(f"The newest file, {newest}, is not in {storage}.", remedy)
    return f"A file was written to {storage}, read and deleted."
