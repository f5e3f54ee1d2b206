import csv

import pytest
from playwright.sync_api import expect

from tests.e2e.visits import press
from tests.support.calls import Api

pytestmark = pytest.mark.parametrize("screen", ["desk"])


def test_what_is_typed_is_what_is_exported(owner, visit):
    owner.give("5")
    owner.spend()
    page = visit(owner, "/requests/")
    for end, rows in (("", 1), ("2024-01-31", 0)):
        page.get_by_label("To", exact=True).fill(end)
        with page.expect_download() as download:
            press(page, "Export CSV")
        assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == rows


def test_open_pages_show_a_keys_spend_and_a_refusal_as_they_happen(gateway, owner, visit, check):
    owner.give("5")
    api, keys, requests = Api(gateway.url, owner.secret), visit(owner, "/keys/"), visit(owner, "/requests/")
    assert (api.chat().status_code, api.chat(temperature=9).status_code) == (200, 400)
    expect(keys.locator("#key-rows")).to_contain_text("$0.000034")
    check(keys, "keys-live")
    expect(requests.locator("#refusals")).to_contain_text("temperature was not valid.")
    check(requests, "requests-refused")
    requests.locator("#refusals a").click()
    expect(requests.locator("#cause")).to_contain_text("It never ran, and was free.")
    check(requests, "refusal")
    requests.goto("/spend/")
    expect(requests.get_by_role("button", name="Export CSV")).to_be_visible()
    check(requests, "spend")
