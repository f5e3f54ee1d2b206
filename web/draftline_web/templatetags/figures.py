"""How amounts, measures and moments are written on a page."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal

from django import template
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from draftline.protocol.formats.retrieval import kind_of
from draftline_billing.money import NANOS_PER_CENT, NANOS_PER_USD, format_usd
from draftline_billing.prices import TOKENS_PER_PRICE

register = template.Library()
register.filter(kind_of)


@register.filter
def usd(nanos: int) -> SafeString:
    """Dollars with every digit. Those under a cent are set apart, so that the amount can be read at a glance."""
    dollars, _, fraction = format_usd(nanos).partition(".")
    if len(fraction) == 2 or dollars.endswith("$0"):  # under a dollar, the small digits may be all there is
        return format_html('<span class="usd">{}.{}</span>', dollars, fraction)
    return format_html(
        '<span class="usd">{}.{}<span class="sub-cent">{}</span></span>', dollars, fraction[:2], fraction[2:]
    )


@register.filter
def measure(value: float | str | None, places: int = 0) -> str:
    """A number with commas, or a dash if it is missing. A template gives an empty string for a missing one."""
    return "\N{EN DASH}" if value is None or value == "" else f"{value:,.{places}f}"


@register.filter
def rate(limit: int) -> str:
    return f"{limit:,}" if limit else "No limit"


@register.filter
def moment(at: datetime) -> SafeString:
    """A `<time>` element, in UTC until the page's script puts it in the reader's own time zone."""
    at = at.astimezone(UTC)
    return format_html('<time datetime="{}">{}</time>', at.isoformat(timespec="seconds"), f"{at:%Y-%m-%d %H:%M} UTC")


@register.filter
def rounded_usd(nanos: int) -> str:
    """Dollars for an estimate: to the cent, or to two figures if that would show nothing."""
    step = min(NANOS_PER_CENT, 10 ** max(0, len(str(abs(nanos))) - 2))
    return format_usd(round(nanos / step) * step)


@register.simple_tag
def exact_cost(tokens: int, price_nanos: int) -> str:
    """The unrounded cost of one line of a receipt. Only the lines' sum is rounded."""
    dollars = Decimal(tokens * price_nanos) / (TOKENS_PER_PRICE * NANOS_PER_USD)
    whole, _, fraction = f"{dollars:,f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


@register.filter
def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return measure(None)
    return (
        f"{milliseconds:,.0f}\N{NO-BREAK SPACE}ms"
        if milliseconds < 1000
        else f"{milliseconds / 1000:,.2f}\N{NO-BREAK SPACE}s"
    )


@register.filter
def percent(share: float | None, places: int = 0) -> str:
    """A share as a percentage. It is rounded down, so that only all of something shows as 100%."""
    return (
        measure(None)
        if share is None
        else f"{math.floor(round(share * 10 ** (places + 2), 6)) / 10**places:.{places}f}%"
    )


@register.filter
def gib(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.0f}"


@register.filter
def binary_size(size_bytes: int) -> str:
    unit, size = ("MiB", size_bytes / 2**20) if size_bytes >= 2**20 else ("KiB", size_bytes / 2**10)
    return f"{size:,.1f}".removesuffix(".0") + f"\N{NO-BREAK SPACE}{unit}"


@register.filter
def with_code(text: str) -> SafeString:
    """Our own prose as HTML, with `<code>` in place of backticks."""
    return mark_safe(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))
