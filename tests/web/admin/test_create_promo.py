import pytest
from django.contrib.auth.models import Permission

from draftline.accounts import credit
from draftline.accounts.models import AuditEvent
from draftline_billing.models import PromoCode
from draftline_billing.money import parse_usd
from tests.support.people import person
from tests.web.reading import text

ADD = "/admin/billing/campaign/add/"
FORM = {"code": " launch ", "amount": "$2.50", "max_redemptions": "10"}


def test_a_new_code_can_be_redeemed(staff, owner):
    staff.browser.post(ADD, FORM)
    assert credit.redeem(owner.organisation, "LAUNCH", owner.user).amount_nanos == parse_usd("2.50")
    assert PromoCode.objects.get().campaign.max_redemptions == 10
    assert AuditEvent.objects.get(action="promo.created").actor == staff.user.email


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("code", "taken", "already exists"),
        ("code", "a/b", "letters, digits"),
        ("amount", "1e30", "exponent"),
        ("max_redemptions", "9" * 12, "less than"),
    ],
)
def test_a_mistake_is_named_beside_its_field(staff, field, typed, cause):
    credit.create_promo("TAKEN", 1, None)
    assert cause in text(staff.browser.post(ADD, {**FORM, field: typed}), f"id_{field}_error")
    assert PromoCode.objects.count() == 1


def test_staff_without_the_permission_are_refused(db):
    assert person("support@example.com", is_staff=True).browser.post(ADD, FORM).status_code == 403


def test_a_batch_keeps_its_terms_and_shows_its_results(staff, owner):
    terms = {"batch": "2", "starts_at": "0001-01-01", "ends_at": "9999-12-31", "new_organisations_only": "on"}
    page = staff.browser.post(ADD, {**FORM, **terms, "credit_days": "30"}, follow=True)
    assert "2 single-use" in page.text and "Download codes" in page.text
    promo = PromoCode.objects.first()
    assert (promo.campaign.new_organisations_only, promo.campaign.credit_days) == (True, 30)
    credit.redeem(owner.organisation, promo.code, owner.user)
    owner.spend()
    assert "$0.0002" in text(staff.browser.get("/admin/billing/campaign/"), "result_list")


@pytest.mark.parametrize("table", ["campaign", "promocode"])
def test_switching_off_needs_the_permission_to_change(staff, table):
    promo = credit.create_promo("LAUNCH", 1, None)
    row = promo.campaign if table == "campaign" else promo
    reader = person("support@example.com", is_staff=True)
    reader.user.user_permissions.add(Permission.objects.get(codename=f"view_{table}"))
    for sender, enabled in ((reader, True), (staff, False)):
        sender.browser.post(f"/admin/billing/{table}/", {"action": "switch_off", "_selected_action": row.pk})
        row.refresh_from_db()
        assert row.enabled is enabled
