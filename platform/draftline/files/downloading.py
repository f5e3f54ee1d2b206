"""The response that carries a stored file."""

from collections.abc import Iterator

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from draftline.files import storing
from draftline.files.models import File

PIECE_BYTES = 2 << 20


class Download(StreamingHttpResponse):
    """A file as an attachment. Making it reads nothing from the storage."""

    def __init__(self, file: File) -> None:
        headers = {
            "content-length": str(file.size),  # by which a client sees that a download broke off
            "content-disposition": content_disposition_header(True, file.filename),
            "cache-control": "no-store",
            "x-accel-buffering": "no",
        }
        super().__init__(storing.pieces(file, PIECE_BYTES), content_type="application/octet-stream", headers=headers)
        self.file = file

    def detach(self) -> Iterator[bytes]:
        """Take the content out, for the server to send once Django has given up its thread and its connection."""
        self.streaming_content = ()
        return storing.pieces(self.file, PIECE_BYTES)
