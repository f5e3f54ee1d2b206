import pytest

from draftline.accounts.models import AuditEvent
from draftline.promos import campaigns, redeeming
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.money import parse_usd
from tests.support.people import person
from tests.web.reading import submit, text

ADD = "/console/campaigns/new/"
FORM = {"code": " launch ", "amount_nanos": "$2.50", "max_redemptions": "10"}


def test_a_new_code_can_be_redeemed(staff, owner):
    submit(staff.browser, ADD, **FORM)
    assert redeeming.redeem(owner.organisation, "LAUNCH", owner.user).amount_nanos == parse_usd("2.50")
    assert PromoCode.objects.get().campaign.max_redemptions == 10
    assert AuditEvent.objects.get(action="promo.created").actor == staff.user.email


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("code", "taken", "already exists"),
        ("code", "a/b", "letters, digits"),
        ("amount_nanos", "1e30", "exponent"),
        ("max_redemptions", "9" * 12, "less than"),
    ],
)
def test_a_mistake_is_named_beside_its_field(staff, field, typed, cause):
    campaigns.create("TAKEN", None, amount_nanos=1)
    assert cause in text(submit(staff.browser, ADD, **FORM | {field: typed}), f"id_{field}_error")
    assert PromoCode.objects.count() == 1


def test_staff_without_the_permission_are_refused(db):
    assert person("support@example.com", is_staff=True).browser.post(ADD, FORM).status_code == 403


def test_a_batch_keeps_its_terms_and_shows_its_results(staff, owner):
    terms = {"batch": "2", "starts_at": "0001-01-01", "ends_at": "9999-12-31", "new_organisations_only": "on"}
    assert "Download codes" in submit(staff.browser, ADD, **FORM, **terms, credit_days="30").text
    promo = PromoCode.objects.first()
    assert (promo.campaign.new_organisations_only, promo.campaign.credit_days) == (True, 30)
    redeeming.redeem(owner.organisation, promo.code, owner.user)
    owner.spend()
    assert "$0.0002" in text(staff.browser.get("/console/campaigns/"))


def test_a_batch_says_how_many_codes_are_left(staff, owner, stranger):
    campaign = campaigns.create("BATCH", None, amount_nanos=10**9, batch=3)
    first, second, third = campaign.codes.all()
    address = f"/console/campaigns/{campaign.pk}/"
    redeeming.redeem(owner.organisation, first.code, owner.user)
    assert "BATCH On" in (page := text(staff.browser.get(address))) and "2 of 3 codes left" in page
    staff.browser.post(f"{address}code/", {"code": second.code.lower(), "off": ""})
    assert "1 of 3 codes left" in text(staff.browser.get("/console/campaigns/"))
    redeeming.redeem(stranger.organisation, third.code, stranger.user)
    assert "BATCH No code is on" in text(staff.browser.get(address))
    staff.browser.post(f"{address}code/", {"code": second.code, "on": ""})
    redeeming.redeem(staff.organisation, second.code, staff.user)
    assert "BATCH Used up" in text(staff.browser.get(address))


@pytest.mark.parametrize(
    ("facts", "state"),
    [
        ({"max_redemptions": 1, "redeemed": 1}, "Used up"),
        ({"ends_at": "2001-01-01T00:00Z"}, "Ended"),
        ({"starts_at": "2199-01-01T00:00Z"}, "Not started"),
        ({"enabled": False}, "Off"),
    ],
)
def test_a_campaign_that_cannot_be_redeemed_does_not_say_on(staff, facts, state):
    campaign = campaigns.create("LAUNCH", None, amount_nanos=1)
    Campaign.objects.update(**facts)
    for address in ("/console/campaigns/", f"/console/campaigns/{campaign.pk}/"):
        assert f"LAUNCH {state}" in text(staff.browser.get(address))
