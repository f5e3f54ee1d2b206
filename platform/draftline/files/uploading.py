"""Taking an uploaded file: reading it from a form, and storing it within the quota."""

import errno
import logging
import tempfile
from datetime import timedelta
from typing import IO, Any

from django.core.exceptions import SuspiciousOperation
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler, StopUpload
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParserError

from draftline.core.errors import DraftlineError
from draftline.files import storing
from draftline.files.models import File
from draftline_billing.database import exclusive_transaction

MAX_FILE_BYTES = 200 << 20
MOST_FILES = 10_000  # of one organisation, or tiny ones would never reach the quota

logger = logging.getLogger(__name__)


class ToNamelessFile(FileUploadHandler):
    """Writes a form's large file to disk. Django's own handler gives it a name, so a crash would leave it behind."""

    chunk_size = 1 << 18

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        super().new_file(*args, **kwargs)
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - the request closes it

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        try:
            append(self.file, raw_data)
        except DraftlineError as error:
            vars(self.request)["upload_error"] = error  # for the view: middleware may be reading the form now
            raise StopUpload(connection_reset=True) from None

    def file_complete(self, file_size: int) -> "UploadedFile[bytes]":
        self.file.seek(0)
        return UploadedFile(self.file, self.file_name, self.content_type, file_size)


def append(temporary: IO[bytes], piece: bytes) -> None:
    """Write to an unbuffered temporary file. A full disk is a 503."""
    try:
        if temporary.write(piece) < len(piece):
            raise OSError(errno.ENOSPC, "No space left on device")
    except OSError as error:
        logger.error("Cannot write an upload to %s: %s", tempfile.gettempdir(), error)
        raise storing.storage_unavailable() from error


def file_in(request: HttpRequest) -> "UploadedFile[bytes]":
    """The one file of a request's form."""
    if request.content_type != "multipart/form-data":
        message = "Send the file as multipart/form-data, as in `curl -F purpose=batch -F file=@requests.jsonl`."
        raise DraftlineError(message, status=415, code="unsupported_media_type")
    try:
        files = request.FILES.getlist("file")
    except (MultiPartParserError, SuspiciousOperation, LookupError, ValueError) as error:
        cause = "The file's name is too long." if "header size" in str(error) else "Check its boundary and its fields."
        raise DraftlineError(f"The body cannot be read as multipart/form-data. {cause}") from None
    check_received(request)
    if len(files) != 1:
        raise DraftlineError("Send one file, with its name, in the field `file`.", param="file")
    return files[0]


def check_received(request: HttpRequest) -> None:
    """Raise if there was no room on the disk for the file of a form that has been read."""
    if "upload_error" in vars(request):
        raise vars(request)["upload_error"]


def upload(organisation_id: int, given: "UploadedFile[bytes]", life: timedelta = storing.LONGEST_LIFE) -> File:
    """Store and publish a file of requests. Its lines are checked when a batch is made of it."""
    storing.require_on()
    if not given.size or given.file is None:
        raise DraftlineError("The file is empty. It needs a request in JSON on each line.", param="file")
    if given.size > MAX_FILE_BYTES:
        raise too_large()
    _check_room(organisation_id, given.size)
    file = storing.put(organisation_id, given.file, str(given.name), File.Purpose.BATCH)
    try:
        with exclusive_transaction(f"files of {organisation_id}"):
            _check_room(organisation_id, file.size)  # another upload may have taken it meanwhile
            storing.publish(file, life)
    except DraftlineError:
        storing.delete(file)
        raise
    return file


def too_large() -> DraftlineError:
    message = f"A file may have at most {MAX_FILE_BYTES >> 20} MiB. Split it into several."
    return DraftlineError(message, status=413, code="request_too_large", param="file")


def _check_room(organisation_id: int, size: int) -> None:
    if (used := storing.used_bytes(organisation_id)) + size > storing.quota_bytes():
        message = (
            f"Your organisation's files may take {storing.quota_bytes() >> 20:,} MiB. They take {used / 2**20:,.1f}, "
            f"and this one needs {size / 2**20:,.1f} more. Delete some files, or send a smaller one."
        )
    elif storing.kept(organisation_id).count() >= MOST_FILES:
        message = f"Your organisation may keep {MOST_FILES:,} files, and has that many. Delete some."
    else:
        return
    raise DraftlineError(message, code="storage_full", param="file")
