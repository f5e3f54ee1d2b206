from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from draftline_billing.errors import BillingError
from draftline_billing.money import format_usd, parse_usd, to_usd
from draftline_billing.prices import Price, Tokens


@pytest.mark.parametrize("typed", ["5", "$5", "5.00", " $ 5.0 ", "5.", "05", "5 USD", "5.0000000000000"])
def test_five_dollars_is_read_however_it_is_typed(typed):
    assert parse_usd(typed) == 5 * 10**9


@pytest.mark.parametrize(("typed", "nanos"), [(" 1,000.00 ", 10**12), (".5", 5 * 10**8), ("0.000000001", 1)])
def test_other_amounts_are_read_exactly(typed, nanos):
    assert parse_usd(typed) == nanos


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "comma") for typed in ["1,5", "0,500", "1.000,50"]),
        *((typed, "negative") for typed in ["-5", "$-5", "-$5"]),
        *((typed, "not a number") for typed in ["NaN", "inf", "", ".", "five", "€5", "1_000", "5\0"]),
        *((typed, "more than \\$1,000,000") for typed in ["1000000.01", "9" * 5000]),
        ("1e30", "exponent"),
        ("0", "more than zero"),
        ("0.0000000001", "nine decimal places"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_an_unusable_amount_is_refused_with_the_cause(typed, cause):
    with pytest.raises(BillingError, match=cause):
        parse_usd(typed)


@given(st.integers(1, 10**15))
def test_what_is_shown_reads_back_as_the_same_amount(nanos):
    assert parse_usd(format_usd(nanos)) == nanos
    assert to_usd(-nanos) == Decimal(-nanos) / 10**9


def test_the_smallest_charge_shows():
    assert [format_usd(nanos) for nanos in (0, -1, 1234 * 10**9 - 100)] == ["$0.00", "-$0.000000001", "$1,233.9999999"]


def test_a_cost_is_rounded_down_once_and_a_hold_up():
    price = Price(input_nanos=600_000, cached_input_nanos=100_000, output_nanos=700_000)
    tokens = Tokens(prompt=3, completion=1, cached=2)  # 0.6 + 0.2 + 0.7
    assert (price.cost_nanos(tokens), price.hold_nanos(tokens)) == (1, 2)
