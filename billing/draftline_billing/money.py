"""Amounts are integer nano-dollars. These functions turn them into and out of what people read and type."""

import re
from decimal import Decimal

from draftline_billing.errors import BillingError

NANOS_PER_USD = 10**9
NANOS_PER_CENT = 10**7
# Far enough under the $9.2 billion of a 64-bit column that sums of amounts fit too.
MAX_AMOUNT_USD = 1_000_000

_AMOUNT = re.compile(r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.(?P<fraction>[0-9]*))?")
_EXPONENT = re.compile(r"[0-9.]+e[+-]?[0-9]+")


def parse_usd(text: str, *, allow_zero: bool = False) -> int:
    """Read an amount as people type it (`5`, `$5`, ` 1,000.00 `), in nano-dollars."""
    digits = text.strip().lower().removeprefix("usd").removesuffix("usd").strip().removeprefix("$").strip()
    match = _AMOUNT.fullmatch(digits)
    if match is None or not digits.strip("."):
        raise _refusal(text, _why_unreadable(digits))
    whole = match["whole"].replace(",", "").lstrip("0")
    fraction = (match["fraction"] or "").rstrip("0")
    if len(fraction) > 9:
        raise _refusal(text, "it has more than nine decimal places")
    too_large = f"it is more than ${MAX_AMOUNT_USD:,}"
    if len(whole) > len(str(MAX_AMOUNT_USD)):
        raise _refusal(text, too_large)
    nanos = int(whole + fraction.ljust(9, "0"))
    if nanos > MAX_AMOUNT_USD * NANOS_PER_USD:
        raise _refusal(text, too_large)
    if nanos == 0 and not allow_zero:
        raise _refusal(text, "it must be more than zero")
    return nanos


def to_usd(nanos: int) -> Decimal:
    """The exact amount in dollars, with no trailing zeros."""
    whole, fraction = divmod(abs(nanos), NANOS_PER_USD)
    return Decimal(f"{'-' if nanos < 0 else ''}{whole}.{f'{fraction:09d}'.rstrip('0') or '0'}")


def format_usd(nanos: int) -> str:
    """`$5.00`, or `$4.9999876`: every digit that is not zero, so that the smallest charge shows."""
    whole, fraction = divmod(abs(nanos), NANOS_PER_USD)
    return f"{'-' if nanos < 0 else ''}${whole:,}.{f'{fraction:09d}'.rstrip('0').ljust(2, '0')}"


def to_cents(nanos: int) -> int:
    """An amount rounded to the cent, still in nano-dollars. Half a cent goes away from zero."""
    cents = (abs(nanos) + NANOS_PER_CENT // 2) // NANOS_PER_CENT
    return cents * NANOS_PER_CENT * (-1 if nanos < 0 else 1)


def _why_unreadable(digits: str) -> str:
    if digits.startswith(("-", "\N{MINUS SIGN}", "(")):
        return "it cannot be negative"
    if _EXPONENT.fullmatch(digits):
        return "write it in plain digits, without an exponent"
    if re.fullmatch(r"[0-9.]*,[0-9.,]*", digits):
        return "a comma only separates thousands; use a point for cents, as in 1.50"
    return "it is not a number; write dollars as in 5 or 12.50"


def _refusal(text: str, cause: str) -> BillingError:
    return BillingError("invalid_amount", f"{text.strip()[:40]!r} is not a usable amount: {cause}.")
