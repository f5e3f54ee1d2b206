"""How amounts, measures and moments are written on a page."""

from datetime import UTC, datetime

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from draftline_billing.money import format_usd

register = template.Library()


@register.filter
def usd(nanos: int) -> SafeString:
    """Every digit, with those under a cent set apart so that the amount can still be read at a glance."""
    dollars, _, fraction = format_usd(nanos).partition(".")
    if len(fraction) == 2 or dollars.endswith("$0"):  # under a dollar, the small digits may be all there is
        return format_html('<span class="usd">{}.{}</span>', dollars, fraction)
    return format_html(
        '<span class="usd">{}.{}<span class="sub-cent">{}</span></span>', dollars, fraction[:2], fraction[2:]
    )


@register.filter
def measure(value: float | None, places: int = 0) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.{places}f}"


@register.filter
def moment(at: datetime) -> SafeString:
    """In UTC, until the page's script puts it in the reader's own time zone."""
    at = at.astimezone(UTC)
    return format_html('<time datetime="{}">{}</time>', at.isoformat(timespec="seconds"), f"{at:%Y-%m-%d %H:%M} UTC")
