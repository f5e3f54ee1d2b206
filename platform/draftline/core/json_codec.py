"""JSON for every route. Decimals are written exactly, and an error in a request names its field."""

import math
import re
from collections.abc import Callable
from decimal import Context, Decimal
from functools import cache
from itertools import accumulate, islice
from typing import Any, TypeVar

import msgspec

from draftline.core.errors import DraftlineError

MAX_NESTING = 64
# 16 MiB can hold millions of arrays and objects, which take seconds to build.
MAX_CONTAINERS = 200_000

T = TypeVar("T")

_DECIMALS = Context(prec=1000, traps=[])
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes
_TOKEN = re.compile(rb'"[^"]*"?|[][{},]')
_MAX_TOKENS_SEARCHED = 300_000  # so that naming a field in the largest body takes a fraction of a second
_LONE_SURROGATE = re.compile(rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F])")

encode = msgspec.json.Encoder(decimal_format="number").encode


def decode(body: bytes, shape: type[T], *, is_exact: bool = False) -> T:
    """Parse a request's body. With `is_exact`, a number in an untyped field keeps all its digits, as a `Decimal`."""
    body = body.removeprefix(_BYTE_ORDER_MARK)
    plain = _blank_escapes(body)
    _check_structure(plain)
    try:
        body.isascii() or body.decode()  # msgspec does not look inside the fields that it skips
        decoded: T = _decode_counts_leniently(body, _decoder(shape, is_exact))  # type: ignore[arg-type]
        return decoded
    except UnicodeDecodeError as error:
        raise _invalid(_field_at(plain, error.start), f"byte {error.start} is not valid UTF-8") from None
    except msgspec.ValidationError as error:
        raise _validation_error(error, "") from None
    except msgspec.DecodeError as error:
        raise _malformed(error, plain) from None


def convert(value: Any, shape: type[T], param: str) -> T:
    """Validate a part of a body that is already parsed. `param` is its path, for errors."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _validation_error(error, param) from None


def without_lone_surrogates(body: bytes) -> bytes:
    """The body, with U+FFFD in place of each escaped half of a surrogate pair."""
    mended = bytearray(body)
    for lone in _LONE_SURROGATE.finditer(_blank_escapes(body)):
        mended[lone.start() : lone.start() + 6] = rb"\ufffd"
    return bytes(mended)


def _blank_escapes(body: bytes) -> bytes:
    """Blank escaped quotes and backslashes, so that each quote left opens or closes a string. Offsets stay the same."""
    return body.replace(b"\\\\", b"__").replace(b'\\"', b"__")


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
    if lone := _LONE_SURROGATE.search(plain):
        return _invalid(_field_at(plain, lone.start()), "it holds half of a surrogate pair, which is no character")
    place = re.search(r"\(byte (\d+)\)", str(error))
    offset = int(place[1]) if place else 0
    if place and plain.startswith((b"NaN", b"Infinity"), offset):
        return _invalid(_field_at(plain, offset), "JSON has no NaN and no Infinity")
    return DraftlineError(f"The body is not valid JSON ({error}).", param=_field_at(plain, offset))


def _check_structure(plain: bytes) -> None:
    marks = plain.translate(_DEPTH_CHANGES, _UNSTRUCTURAL).replace(b'""', b"")
    if len(marks) <= MAX_NESTING:
        return
    changes = b"".join(marks.split(b'"')[::2])
    if max(accumulate(memoryview(changes[: 2 * MAX_CONTAINERS]).cast("b")), default=0) > MAX_NESTING:
        raise _invalid(_field_at(plain, len(plain)), f"it is nested more than {MAX_NESTING} levels deep")
    if len(changes) > 2 * MAX_CONTAINERS:
        raise _invalid(_largest_field(plain), f"a body can hold at most {MAX_CONTAINERS:,} arrays and objects")


def _largest_field(plain: bytes) -> str | None:
    try:
        fields = msgspec.json.decode(plain, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return max(fields, key=lambda name: len(fields[name]), default="")[:200]


def _field_at(plain: bytes, offset: int) -> str | None:
    """The field that holds this byte, or the first that is too deep."""
    path: list[int | bytes] = []  # an index in each array; a key in each object, empty until it has been read
    tokens = _TOKEN.finditer(plain, 0, offset)
    for match in islice(tokens, _MAX_TOKENS_SEARCHED):
        token = match[0]
        if token in (b"[", b"{"):
            path.append(0 if token == b"[" else b"")
            if len(path) > MAX_NESTING:
                return _path_text(path[:1])
        elif not path:
            return None
        elif token in (b"]", b"}"):
            path.pop()
        elif token == b",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else b""
        elif path[-1] == b"":
            path[-1] = token
    return None if next(tokens, None) else _path_text(path)


def _path_text(path: list[int | bytes]) -> str | None:
    keys = (f"[{key}]" if isinstance(key, int) else "." + key.strip(b'"').decode(errors="replace") for key in path)
    return "".join(keys).strip(".")[:200] or None
