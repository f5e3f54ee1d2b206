import csv
import io
from decimal import Decimal

import pytest

from draftline.keys import api_keys
from draftline.statements import as_csv, issuing, lines
from draftline.usage import audit, rollups
from tests.support.past import LAST_MONTH, on_day
from tests.support.service_tiers import DEFERRED, FLEX, LINE
from tests.support.statements import pdf_text, section, total
from tests.web.reading import text

pytestmark = pytest.mark.postgres

MONTH, NAME = LAST_MONTH.date(), f"{LAST_MONTH:%Y-%m}"


@pytest.fixture(autouse=True)
def _spent(owner):
    """Last month, twice over, of which the first half is rolled up. Only the tier sets some of the lines apart."""
    with on_day(1):
        owner.give("1")
        for _ in range(2):
            rollups.roll_up()
            for facts in (LINE, DEFERRED, FLEX, {}, {"service_tier": "batch"}):
                owner.spend(**facts, completion_tokens=0)


def test_each_tier_and_discount_has_its_own_line_in_every_form(owner):
    address = f"/api/v1/statements/{NAME}"
    unissued = owner.browser.get(address).json()["data"]["lines"]
    assert [(each["service_tier"], each["discount_percent"], each["tokens"], each["price"]) for each in unissued] == [
        ("default", 0, 200, 1),
        ("flex", 50, 200, 0.5),
        ("batch", 0, 200, 1),
        ("batch", 50, 200, 0.5),
    ]
    rollups.roll_up()
    charges = section(owner.browser.get(f"{address}.csv").content, "charges")
    assert list(charges[1].items())[-4:-2] == [("service_tier", "flex"), ("discount_percent", "50")]
    assert total(charges, "amount") == Decimal("0.0006")
    assert owner.browser.get(address).json()["data"]["lines"] == unissued
    assert "tiny Batch, 50% off Input 200 0.50" in pdf_text(owner.browser.get(f"{address}.pdf").content)
    assert "tiny, input Flex, 50% off 200 $0.50" in text(owner.browser.get(f"/statements/{NAME}/"), "charges")
    assert audit.check_books().faults == []


def test_merging_the_keys_keeps_the_tiers_apart(owner):
    with on_day(2):
        owner.spend(**FLEX, completion_tokens=0, key_id=api_keys.create(owner.organisation, "Second", None)[0].pk)
    merged = lines.over_all_keys(lines.read(owner.organisation, MONTH)).lines
    assert [(line.terms, line.tokens, line.nanos) for line in merged] == [
        ("", 200, 200_000),
        ("batch", 200, 200_000),
        ("batch, 50% off", 200, 100_000),
        ("flex, 50% off", 300, 150_000),
    ]


def test_a_statement_that_was_issued_without_the_columns_is_all_of_the_default_tier(owner):
    rows, earlier = csv.reader(io.StringIO(issuing.issue(owner.organisation, MONTH).csv.decode())), io.StringIO()
    csv.writer(earlier).writerows(row[:-4] for row in rows)
    _, charges, _ = as_csv.read(earlier.getvalue().encode())
    assert {(line.service_tier, line.discount_percent) for line in charges} == {("default", 0)}
