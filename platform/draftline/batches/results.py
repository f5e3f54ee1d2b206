"""The lines of a batch's output file and of its error file, in OpenAI's shapes."""

import secrets
from collections.abc import Iterator

import msgspec

from draftline.batches.models import Batch, Line
from draftline.batches.reading import Fault
from draftline.core import json_codec
from draftline.core.request_ids import REQUEST_PREFIX
from draftline_billing import sql
from draftline_billing.database import execute

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 4 << 20
_DROPPED = {
    Batch.Status.EXPIRED: {"code": "batch_expired", "message": "The batch reached its deadline first. It was free."},
    Batch.Status.CANCELLED: {"code": "batch_cancelled", "message": "The batch was cancelled first. It was free."},
}
# JSON allows the first two between values and the rest inside strings, and some readers end a line at each.
_LINE_BREAKS = [(b"\n", b" "), (b"\r", b" "), *((each.encode(), b"\\u%04x" % ord(each)) for each in "\x85\u2028\u2029")]


def of_lines(batch: Batch, state: Line.State, ending: Batch.Status) -> Iterator[bytes]:
    """The results of a batch's lines that ended in this state, in the order of its file."""
    for line_ids in _in_pieces(batch, state):
        text = "SELECT request_id, custom_id, status_code, answer FROM batches_line WHERE id IN %s ORDER BY number"
        for request_id, custom_id, status_code, answer in sql.run_with_blobs(text, line_ids):
            if state == Line.State.DROPPED:
                yield _line(secrets.token_hex(16), custom_id, None, _DROPPED[ending])
            else:
                response = {"status_code": status_code, "request_id": request_id, "body": msgspec.Raw(answer)}
                yield _line(request_id.removeprefix(REQUEST_PREFIX), custom_id, response, None)


def of_fault(fault: Fault) -> bytes:
    return _line(secrets.token_hex(16), fault.custom_id, None, fault.as_error())


def _line(digits: str, custom_id: str | None, response: object, error: object) -> bytes:
    line = json_codec.encode(
        {"id": f"batch_req_{digits}", "custom_id": custom_id, "response": response, "error": error}
    )
    for line_break, harmless in _LINE_BREAKS:
        line = line.replace(line_break, harmless)
    return line + b"\n"


def _in_pieces(batch: Batch, state: Line.State) -> Iterator[list[int]]:
    """The lines' ids, in pieces that are small in memory however long the answers are."""
    text = """SELECT id, number, LENGTH(answer) FROM batches_line
        WHERE batch_id = %s AND state = %s AND number > %s ORDER BY number LIMIT %s"""
    after = 0
    while rows := execute(text, batch.pk, state.value, after, _ROWS_AT_ONCE):
        piece, size, after = list[int](), 0, rows[-1][1]
        for line_id, _, length in rows:
            piece.append(line_id)
            if (size := size + length) >= _BYTES_AT_ONCE:
                yield piece
                piece, size = [], 0
        if piece:
            yield piece
