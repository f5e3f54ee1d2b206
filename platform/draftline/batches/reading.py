"""Reads a batch's file of JSON lines, and finds what is wrong with each."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from itertools import count
from typing import IO, Any, NamedTuple

import msgspec

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.core.text import storable
from draftline.gateway.http_sink import MAX_BODY_BYTES

MAX_REQUESTS = 50_000
MAX_CUSTOM_ID_CHARACTERS = 512
MAX_FILE_LINES = 10 * MAX_REQUESTS  # with the blank ones
_EXAMPLE = 'Each line must be one JSON object, like {"custom_id": "a", "method": "POST", "url": "…", "body": {…}}.'


class Request(NamedTuple):
    line: int  # its number, as an editor shows it
    custom_id: str
    body: bytes


class Fault(NamedTuple):
    code: str
    message: str
    line: int | None = None
    param: str | None = None
    custom_id: str | None = None

    def as_error(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "line": self.line, "param": self.param}


class _Line(msgspec.Struct):
    custom_id: Any = None
    method: Any = None
    url: Any = None
    body: msgspec.Raw = msgspec.Raw()


def read(content: IO[bytes], endpoint: str, check_body: Callable[[bytes], None]) -> Iterator[Request | Fault]:
    """A file's requests, with a fault in place of each bad one. `check_body` raises for a body that cannot run."""
    with _text_of(content) as text:
        if fault := _fault_of_the_whole(text):
            yield fault
            return
        text.seek(0)
        first_lines: dict[bytes, int] = {}  # by a hash of the id, which keeps it small
        for number, line in _lines(text):
            custom_id = None
            try:
                given = _parsed(line)
                custom_id = _custom_id(given)
                first = first_lines.setdefault(blake2b(custom_id.encode(), digest_size=12).digest(), number)
                if first != number:
                    message = f"Line {first} has the same `custom_id`. Each must be different."
                    raise DraftlineError(message, code="duplicate_custom_id", param="custom_id")
                yield Request(number, custom_id, _body(given, endpoint, check_body))
            except DraftlineError as error:
                yield Fault(error.code, storable(error.message), number, storable(error.param or "") or None, custom_id)


def endpoint_in(content: IO[bytes]) -> str | None:
    """The route that a file's first line names, if it names one."""
    with _text_of(content) as text, suppress(DraftlineError, UnicodeError, StopIteration):
        return _path_of(_parsed(next(_lines(text))[1]).url)
    return None


@contextmanager
def _text_of(content: IO[bytes]) -> Iterator[IO[str]]:
    content.seek(0)
    encoding = json.detect_encoding(content.read(4))
    content.seek(0)
    text = io.TextIOWrapper(content, encoding, errors="surrogateescape")
    try:
        yield text
    finally:
        text.detach()


def _fault_of_the_whole(text: IO[str]) -> Fault | None:
    requests = 0
    try:
        if text.read(4).startswith(("\x1f\udc8b", "PK\x03\x04")):
            return Fault("invalid_json_line", f"The file is a compressed archive or a workbook. {_EXAMPLE}")
        text.seek(0)
        for requests, (_, line) in enumerate(_lines(text), 1):
            if requests == 1 and re.match(r"\[\s*(\{|$)|\{$", line):
                shape = "holds an array" if line.startswith("[") else "spreads a request over several lines"
                return Fault("invalid_json_line", f"The file {shape}. {_EXAMPLE}")
            if requests > MAX_REQUESTS:
                return Fault("too_many_tasks", f"The file has over {MAX_REQUESTS:,} requests. Split it.")
    except UnicodeError:
        return Fault("invalid_json_line", "The file is not text. Save it as UTF-8.")
    except DraftlineError as error:
        return Fault(error.code, error.message)
    return None if requests else Fault("empty_file", f"The file has no requests. {_EXAMPLE}")


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Of one that is too long, only enough is kept to show that."""
    for number in count(1):
        line = rest = text.readline(MAX_BODY_BYTES + 1)
        if not line:
            return
        if number > MAX_FILE_LINES:
            raise DraftlineError(
                f"The file has over {MAX_FILE_LINES:,} lines with the blank ones.", code="too_many_tasks"
            )
        while rest and not rest.endswith("\n"):
            rest = text.readline(1 << 20)
        # Files that were joined end to end have a byte-order mark at the start of each, and on Windows a Ctrl-Z last.
        if len(line) > MAX_BODY_BYTES or (line := line.strip("\ufeff\x1a").strip()):
            yield number, line


def _parsed(line: str) -> _Line:
    try:
        encoded = line.encode()
    except UnicodeError:
        raise DraftlineError("The line is not valid UTF-8. Save the file as UTF-8.", code="invalid_json_line") from None
    if len(encoded) > MAX_BODY_BYTES:
        raise DraftlineError(f"The line is over {MAX_BODY_BYTES >> 20} MiB. Send less.", code="request_too_large")
    if not encoded.startswith(b"{"):
        raise DraftlineError(f"The line is no JSON object. {_EXAMPLE}", code="invalid_json_line")
    try:
        return json_codec.decode(encoded, _Line)
    except DraftlineError as error:
        cause = error.message.replace("The body", "The line")
        raise DraftlineError(f"{cause} {_EXAMPLE}", code="invalid_json_line", param=error.param) from None


def _custom_id(given: _Line) -> str:
    if (custom_id := given.custom_id) is None:
        message = f"The line has no `custom_id`, by which its answer is found. {_EXAMPLE}"
        raise DraftlineError(message, code="missing_required_parameter", param="custom_id")
    if not isinstance(custom_id, str) or not 0 < len(custom_id) <= MAX_CUSTOM_ID_CHARACTERS or "\0" in custom_id:
        message = f"`custom_id` must be text, in quotes, of 1 to {MAX_CUSTOM_ID_CHARACTERS} characters and with no NUL."
        raise DraftlineError(message, param="custom_id")
    return custom_id


def _path_of(url: object) -> str:
    return "/" + str(url).strip().strip("/").lower()


def _body(given: _Line, endpoint: str, check_body: Callable[[bytes], None]) -> bytes:
    if given.method is not None and str(given.method).strip().upper() != "POST":
        raise DraftlineError('`method` must be "POST".', code="invalid_method", param="method")
    if given.url is not None and _path_of(given.url) != endpoint:
        raise DraftlineError(f"`url` must be the batch's endpoint, {endpoint}.", code="invalid_url", param="url")
    if not (body := bytes(given.body)).startswith(b"{"):
        message = f"The line needs a `body`: the JSON object that {endpoint} takes."
        raise DraftlineError(message, code="missing_required_parameter", param="body")
    try:
        check_body(body)
    except DraftlineError as error:
        error.param = f"body.{error.param}" if error.param else "body"
        raise
    return body
