from tests.support.people import person
from tests.web.reading import text


def test_a_grant_is_revoked_with_a_reason(staff, owner):
    page = f"/admin/billing/grant/{owner.give('5').pk}"
    assert f"{page}/revoke/" in staff.browser.get(f"{page}/change/").text
    assert "required" in text(staff.browser.post(f"{page}/revoke/", {"reason": " "}), "id_reason_error")
    assert "Revoked grant" in staff.browser.post(f"{page}/revoke/", {"reason": "Abuse"}, follow=True).text
    assert owner.balance().balance_nanos == 0
    assert owner.organisation.events.get(action="credit.revoked").details["reason"] == "Abuse"


def test_a_double_click_refunds_once(staff, owner):
    owner.give("1")
    address = f"/admin/usage/receipt/{owner.spend().pk}/refund/"
    first, second = (staff.browser.post(address, {"reason": "Garbled"}, follow=True) for _ in range(2))
    assert "Refunded: $0.0002" in text(first, "content")
    assert address not in first.text
    assert "already been refunded" in second.text
    assert owner.balance().balance_nanos == 10**9
    assert owner.organisation.events.get(action="request.refunded").actor == staff.user.email


def test_staff_without_the_permission_cannot_adjust(owner):
    grant, receipt = owner.give("1"), owner.spend()
    support = person("support@example.com", is_staff=True)
    for address in (f"/admin/billing/grant/{grant.pk}/revoke/", f"/admin/usage/receipt/{receipt.pk}/refund/"):
        assert support.browser.post(address, {"reason": "Because"}).status_code == 403
