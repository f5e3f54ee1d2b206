from datetime import UTC, datetime

import pytest

from draftline_billing.money import parse_usd
from tests.support.people import person
from tests.web.reading import once, text


@pytest.fixture
def address(owner):
    return f"/console/organisations/{owner.organisation.pk}/grant/"


@pytest.fixture
def form(staff, address):
    return {"amount_nanos": " $1,000.50 ", "reason": "Pilot", "once": once(staff.browser.get(address))}


def test_a_double_click_grants_once(staff, owner, address, form):
    for _ in range(2):
        assert "Granted $1,000.50" in staff.browser.post(address, form, follow=True).text
    assert owner.balance().balance_nanos == parse_usd("1000.50")
    assert owner.organisation.events.get(action="credit.granted").actor == staff.user.email


def test_a_fresh_form_grants_again(staff, owner, address, form):
    staff.browser.post(address, form)
    staff.browser.post(address, {**form, "once": once(staff.browser.get(address))})
    assert owner.balance().balance_nanos == parse_usd("2001")


def test_a_grant_lasts_to_the_end_of_its_last_day(staff, owner, address, form):
    staff.browser.post(address, {**form, "expires_at": "9999-12-31"})
    assert owner.balance().grants[0].expires_at == datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("amount_nanos", "-5", "negative"),
        ("amount_nanos", "1,5", "comma"),
        ("amount_nanos", "0", "more than zero"),
        ("amount_nanos", "", "Type an amount"),
        ("reason", "a\x07", "control characters"),
        ("expires_at", "2001-01-01", "already passed"),
    ],
)
def test_a_mistake_is_named_beside_its_field(staff, owner, address, form, field, typed, cause):
    assert cause in text(staff.browser.post(address, {**form, field: typed}), f"id_{field}_error")
    assert owner.balance().balance_nanos == 0


def test_only_staff_with_the_permission_can_grant(owner, address, form):
    for sender in (owner, person("support@example.com", is_staff=True)):
        assert sender.browser.post(address, form, follow=True).status_code == 403
    assert owner.balance().balance_nanos == 0


def test_a_grant_is_revoked_with_a_reason(staff, owner):
    address = f"/console/organisations/grants/{owner.give('5').pk}/revoke/"
    assert "required" in text(staff.browser.post(address, {"reason": " "}), "id_reason_error")
    staff.browser.post(address, {"reason": "Abuse"})
    assert owner.balance().balance_nanos == 0
    assert owner.organisation.events.get(action="credit.revoked").details["reason"] == "Abuse"


def test_a_double_click_refunds_once(staff, owner):
    owner.give("1")
    address = f"/console/organisations/{owner.organisation.pk}/refund/{owner.spend().request_id}/"
    first, second = (staff.browser.post(address, {"reason": "Garbled"}, follow=True) for _ in range(2))
    assert "Refunded $0.0002" in first.text and "already been refunded" in second.text
    assert owner.balance().balance_nanos == 10**9
    assert owner.organisation.events.get(action="request.refunded").actor == staff.user.email
