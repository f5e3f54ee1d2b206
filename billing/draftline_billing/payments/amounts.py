"""The limits on the amount of a top-up."""

from django.conf import settings

from draftline_billing.errors import BillingError
from draftline_billing.money import NANOS_PER_CENT, NANOS_PER_USD, format_usd


def least_nanos() -> int:
    return settings.TOP_UP_MIN_USD * NANOS_PER_USD


def most_nanos() -> int:
    return settings.TOP_UP_MAX_USD * NANOS_PER_USD


def check_top_up(nanos: int) -> None:
    if nanos < least_nanos():
        raise BillingError("invalid_amount", f"The smallest top-up is {format_usd(least_nanos())}.")
    if nanos > most_nanos():
        raise BillingError("invalid_amount", f"The largest top-up is {format_usd(most_nanos())}.")
    if nanos % NANOS_PER_CENT:
        raise BillingError("invalid_amount", "A top-up is in whole cents. Use at most two decimal places.")
