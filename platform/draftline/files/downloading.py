"""The response that carries a stored file."""

from collections.abc import Iterator
from itertools import chain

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
        self._pieces = storing.pieces(file, PIECE_BYTES)
        # Through `chain`, or Django would close the pieces as it closes the response.
        super().__init__(chain(self._pieces), content_type="application/octet-stream", headers=headers)

    def detach(self) -> Iterator[bytes]:
        """Take the content out, for the server to send once Django has given up its thread and its connection."""
        self.streaming_content = ()
        return self._pieces
