"""JSON for every route. Decimals are written exactly, and an error in a request names its field."""

import codecs
import math
import re
from collections.abc import Callable, Iterator
from decimal import Context, Decimal
from functools import cache
from itertools import accumulate, islice
from typing import Any, TypeVar

import msgspec

from draftline.core.errors import DraftlineError

MAX_NESTING = 64
# 16 MiB can hold millions of values, which take seconds and hundreds of megabytes to build.
MAX_CONTAINERS = 200_000
MAX_VALUES = 600_000  # of any kind, with the keys of objects
MAX_LONG_DIGITS = 100_000  # in all numbers of 25 digits or more, whose cost grows as the square of their length

T = TypeVar("T")

_DECIMALS = Context(prec=1000, traps=[])
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'"[]{},:'))
_DIGITS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 25
_PIECE_BYTES = 1 << 17
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes
_TOKEN = re.compile(rb'("[^"]*"?|[][{},]|^)[^]["{},]*')
_MAX_TOKENS_SEARCHED = 300_000  # so that naming a field in the largest body takes a fraction of a second
_LONE_SURROGATE = re.compile(rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F])")

encode = msgspec.json.Encoder(decimal_format="number").encode


def encoded(value: object) -> msgspec.Raw:
    """A value as JSON, to be put in other JSON. It takes less memory so, and sending it costs only a copy."""
    return msgspec.Raw(encode(value))


def decode(body: bytes, shape: type[T], *, is_exact: bool = False) -> T:
    """Parse a request's body. With `is_exact`, a number in an untyped field keeps all its digits, as a `Decimal`."""
    body = body.removeprefix(_BYTE_ORDER_MARK)
    _check_structure(body)
    _check_utf8(body)
    try:
        decoded: T = _decode_counts_leniently(body, _decoder(shape, is_exact))  # type: ignore[arg-type]
        return decoded
    except msgspec.ValidationError as error:
        raise _validation_error(error, "") from None
    except msgspec.DecodeError as error:
        raise _malformed(error, _blank_escapes(body)) from None


def convert(value: Any, shape: type[T], param: str) -> T:
    """Validate a part of a body that is already parsed. `param` is its path, for errors."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _validation_error(error, param) from None


def without_lone_surrogates(body: bytes) -> bytes:
    """The body, with U+FFFD in place of each escaped half of a surrogate pair."""
    mended = bytearray(body)
    for lone in _lone_surrogates(_blank_escapes(body)):
        mended[lone.start() : lone.start() + 6] = rb"\ufffd"
    return bytes(mended)


def _lone_surrogates(plain: bytes) -> Iterator[re.Match[bytes]]:
    for start in range(0, len(plain), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        yield from (lone for lone in _LONE_SURROGATE.finditer(plain, start, end + 12) if lone.start() < end)


def _blank_escapes(body: bytes) -> bytes:
    """Blank escaped quotes and backslashes, so that each quote left opens or closes a string. Offsets stay the same."""
    return b"".join(_blanked_pieces(body))


def _blanked_pieces(body: bytes) -> Iterator[bytes]:
    """`_blank_escapes`, a piece at a time, since no other thread runs during one call into C."""
    start = 0
    while piece := body[start : start + _PIECE_BYTES]:
        piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        if len(piece) == _PIECE_BYTES:
            piece = piece.removesuffix(b"\\")  # it is left to the piece that has what it escapes
        start += len(piece)
        yield piece


@cache
def _decoder(shape: type, is_exact: bool) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(shape, float_hook=_decimal if is_exact else None).decode


def _decimal(written: str) -> Decimal:
    if math.isinf(float(written)):
        raise ValueError("Number out of range")
    return _DECIMALS.create_decimal(written)


def _decode_counts_leniently(body: bytes, read: Callable[[bytes], Any]) -> Any:
    """Decode, taking 512.0 for the integer 512, as JSON Schema does. A program may compute `max_tokens` so."""
    try:
        return read(body)
    except msgspec.ValidationError as error:
        field = re.fullmatch(r"Expected `int.*`, got `float` - at `\$\.(\w+)`", str(error))
        mended = field and re.sub(rb'("%b"\s*:\s*-?\d+)\.0+(?=\s*[,}])' % field[1].encode(), rb"\1", body)
        if not mended or mended == body:
            raise
    return _decode_counts_leniently(mended, read)


def _invalid(param: str | None, cause: str) -> DraftlineError:
    return DraftlineError(f"Invalid {f'`{param}`' if param else 'request'}: {cause}.", param=param or None)


def _validation_error(error: msgspec.ValidationError, within: str) -> DraftlineError:
    cause, _, place = re.sub(r" - at `key` in `", " - at `", str(error)).partition(" - at `$")
    missing = re.search(r"missing required field `(.+?)`", cause)
    param = within + place.rstrip("`").removesuffix("[...]") + (f".{missing[1]}" if missing else "")
    return _invalid(param.lstrip("."), cause[:200])


def _malformed(error: msgspec.DecodeError, plain: bytes) -> DraftlineError:
    if lone := next(_lone_surrogates(plain), None):
        return _invalid(_field_at(plain, lone.start()), "it holds half of a surrogate pair, which is no character")
    place = re.search(r"\(byte (\d+)\)", str(error))
    offset = int(place[1]) if place else 0
    if place and plain.startswith((b"NaN", b"Infinity"), offset):
        return _invalid(_field_at(plain, offset), "JSON has no NaN and no Infinity")
    return DraftlineError(f"The body is not valid JSON ({error}).", param=_field_at(plain, offset))


def _check_utf8(body: bytes) -> None:
    """msgspec does not look inside the fields that it skips. The whole body as text could take four times its size."""
    start = len(body) if body.isascii() else 0
    try:
        while piece := body[start : start + _PIECE_BYTES]:
            start += codecs.utf_8_decode(piece, "strict", len(piece) < _PIECE_BYTES)[1]
    except UnicodeDecodeError as error:
        at = start + error.start
        raise _invalid(_field_at(_blank_escapes(body), at), f"byte {at} is not valid UTF-8") from None


def _check_structure(body: bytes) -> None:
    if len(body) <= MAX_LONG_DIGITS and body.count(b"[") + body.count(b"{") <= MAX_NESTING:
        return
    is_in_string, depth, containers, values, long_digits = False, 0, 0, 0, 0
    for piece in _blanked_pieces(body):
        between_quotes = piece.translate(_DEPTH_CHANGES, _UNSTRUCTURAL).split(b'"')
        marks = b"".join(between_quotes[is_in_string::2])
        if _LONG_NUMBER in (zeros := piece.translate(_DIGITS)):
            long_digits += len(_LONG_NUMBER) * b",".join(zeros.split(b'"')[is_in_string::2]).count(_LONG_NUMBER)
        is_in_string ^= len(between_quotes) % 2 == 0
        changes, opened = marks.translate(None, b",:"), marks.count(1)
        containers, values = containers + opened, values + opened + len(marks) - len(changes)
        if max(accumulate(memoryview(changes).cast("b"), initial=depth)) > MAX_NESTING:
            raise _invalid(
                _field_at(_blank_escapes(body), len(body)), f"it is nested more than {MAX_NESTING} levels deep"
            )
        depth += 2 * opened - len(changes)
        if containers > MAX_CONTAINERS:
            raise _invalid(_largest_field(body), f"a body can hold at most {MAX_CONTAINERS:,} arrays and objects")
        if values > MAX_VALUES:
            raise _invalid(_largest_field(body), f"a body can hold at most {MAX_VALUES:,} values")
        if long_digits > MAX_LONG_DIGITS:
            raise _invalid(None, f"its long numbers can have at most {MAX_LONG_DIGITS:,} digits in all")


def _largest_field(body: bytes) -> str | None:
    """The field to blame for a body of too many values: the one in which a search from its start gives up."""
    return _path_text(_path_to(_blank_escapes(body), len(body))[0][:1])


def _field_at(plain: bytes, offset: int) -> str | None:
    """The field that holds this byte, or the first that is too deep."""
    path, has_arrived = _path_to(plain, offset)
    return _path_text(path) if has_arrived else None


def _path_to(plain: bytes, offset: int) -> tuple[list[int | bytes], bool]:
    """Where a search for this byte ended, and whether it got there."""
    path: list[int | bytes] = []  # an index in each array; a key in each object, empty until it has been read
    tokens = _TOKEN.finditer(plain, 0, offset)
    for match in islice(tokens, _MAX_TOKENS_SEARCHED):
        if not (token := match[1]):
            continue
        if token in (b"[", b"{"):
            path.append(0 if token == b"[" else b"")
            if len(path) > MAX_NESTING:
                return path[:1], True
        elif not path:
            break
        elif token in (b"]", b"}"):
            path.pop()
        elif token == b",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else b""
        elif path[-1] == b"":
            path[-1] = token[:250]
    return path, next(tokens, None) is None


def _path_text(path: list[int | bytes]) -> str | None:
    keys = (f"[{key}]" if isinstance(key, int) else "." + key.strip(b'"').decode(errors="replace") for key in path)
    return "".join(keys).strip(".")[:200] or None
