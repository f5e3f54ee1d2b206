"""JSON in which a number that a float would round keeps its digits, as a `Decimal`."""

import json
import math
import re
import secrets
from decimal import Context, Decimal
from typing import Any

_DECIMALS = Context(prec=1000, traps=[])
_MARK = secrets.token_hex(12)  # `json` can write a Decimal only as a string, whose quotes are then taken off


def read_number(written: str) -> float | Decimal:
    if math.isinf(rounded := float(written)):
        raise ValueError("Number out of range")
    exact = _DECIMALS.create_decimal(written)
    return rounded if Decimal(repr(rounded)) == exact else exact


def dumps(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    written = json.dumps(value, default=_marked, ensure_ascii=ensure_ascii, **options)
    return re.sub(f'"{_MARK}(.*?)"', r"\1", written)


def _marked(value: Any) -> str:
    if not isinstance(value, Decimal):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return f"{_MARK}{value}"
