"""JSON for every route: exact decimals out, and errors that name the field in."""

import re
from typing import TypeVar

import msgspec

from draftline.errors import DraftlineError

Shape = TypeVar("Shape")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
encode = msgspec.json.Encoder(decimal_format="number").encode


def decode(body: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(body.removeprefix(_BYTE_ORDER_MARK), type=shape)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        missing = re.search(r"missing required field `(.+?)`", cause)
        param = ".".join(filter(None, [place.strip(".`"), missing and missing[1]])) or None
        raise DraftlineError(f"Invalid {f'`{param}`' if param else 'request'}: {cause[:200]}.", param=param) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DraftlineError(f"The body is not valid JSON in UTF-8 ({error}).") from None
    except RecursionError:
        raise DraftlineError("The body is nested too deeply.") from None
