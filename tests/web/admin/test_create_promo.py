import pytest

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
