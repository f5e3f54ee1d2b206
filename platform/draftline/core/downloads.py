"""Streamed downloads in CSV and JSON. They are made as they are sent, so a large one needs no more memory."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice

from asgiref.sync import sync_to_async
from django.http import HttpRequest, StreamingHttpResponse

from draftline.core import json_codec

JSON_LINES, JSON, CSV = "application/jsonl", "application/json", "text/csv; charset=utf-8"
_PIECES_AT_ONCE = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def respond(request: HttpRequest, pieces: Iterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    """A response that streams `pieces` as a file. Its `name` is not escaped, so it must not be a user's text."""
    has_client_left = getattr(request, "scope", {}).get("has_client_left", lambda: False)
    next_batch = sync_to_async(lambda: b"".join(islice(pieces, _PIECES_AT_ONCE)))

    async def in_batches() -> AsyncIterator[bytes]:  # under ASGI, Django would turn a plain iterator into a list
        while not has_client_left() and (batch := await next_batch()):
            yield batch

    headers = {
        "content-disposition": f'attachment; filename="{name}"',
        "cache-control": "no-store",
        "x-accel-buffering": "no",
    }
    return StreamingHttpResponse(in_batches(), content_type=content_type, headers=headers)


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Rows as lines of CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    line = io.StringIO("\ufeff")  # by which Excel knows that it is UTF-8
    line.seek(1)
    writer = csv.writer(line)
    for row in chain([columns], rows):
        writer.writerow(map(_cell, row))
        yield line.getvalue().encode()
        line.seek(0)
        line.truncate()


def unguarded(cell: str) -> str:
    """A cell of one of our CSV files, without the apostrophe that `as_csv` put before it."""
    return cell[1:] if _cell(cell[1:]) == cell else cell


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return f"{value:f}" if isinstance(value, Decimal) else value  # never with an exponent


def as_json(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """One array, with an object on each line."""
    yield b"["
    for index, row in enumerate(rows):
        yield (b",\n" if index else b"\n") + json_codec.encode(dict(zip(columns, row, strict=True)))
    yield b"\n]\n"
