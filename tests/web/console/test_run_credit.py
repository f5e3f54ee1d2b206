import pytest

from draftline.accounts import tiers
from draftline.promos import campaigns, redeeming
from draftline.usage import audit_runs
from draftline_billing.models import Campaign, Wallet
from tests.web.reading import once, submit, text


@pytest.fixture
def page(owner):
    return f"/console/organisations/{owner.organisation.pk}/"


def test_an_organisation_is_found_by_part_of_a_members_address(staff, owner, developer, stranger):
    found = text(staff.browser.get("/console/organisations/", {"q": "DEVELOPER@"}), "found")
    assert owner.user.email in found and "stranger" not in found


def test_a_double_click_grants_once_and_the_grant_can_be_revoked(staff, owner, page):
    form = {"amount_nanos": "$12.50", "reason": "Trial", "once": once(staff.browser.get(f"{page}grant/"))}
    for _ in range(2):
        staff.browser.post(f"{page}grant/", form)
    [grant] = owner.balance().grants
    assert grant.amount_nanos == 12_500_000_000
    submit(staff.browser, f"/console/organisations/grants/{grant.pk}/revoke/", reason="A mistake")
    assert owner.balance().balance_nanos == 0


def test_a_request_is_refunded_once(staff, owner, page):
    owner.give("5")
    address = f"{page}refund/{owner.spend().request_id}/"
    assert "Refunded" in text(submit(staff.browser, address, reason="Slow"), "log")
    assert "already been refunded" in text(submit(staff.browser, address, reason="Slow"))
    assert owner.balance().balance_nanos == 5 * 10**9


def test_a_suspended_organisation_is_told_why_and_keeps_its_credit(staff, owner, page):
    owner.give("5")
    campaigns.create("MORE", None, amount_nanos=10**9)
    submit(staff.browser, f"{page}suspend/", reason="Chargebacks")
    refused = owner.program.get("/v1/credits")
    assert refused.status_code == 403 and "Chargebacks" in refused.json()["error"]["message"]
    redeeming = owner.browser.post("/credits/", {"code": "MORE"})
    assert "Chargebacks" in text(redeeming, "suspended") and text(redeeming, "balance") == "$5.00"
    assert "is suspended" in text(submit(owner.browser, "/organisations/new/", name="A way round"))
    staff.browser.post(f"{page}lift-suspension/")
    assert owner.program.get("/v1/credits").status_code == 200


def test_the_route_suspends_and_lifts_too(staff, owner):
    route = f"/api/v1/organisations/{owner.organisation.slug}/suspension"
    staff.browser.put(route, {"reason": "Abuse"}, "application/json")
    assert owner.program.get("/v1/key").status_code == 403
    staff.browser.delete(route)
    assert owner.program.get("/v1/key").status_code == 200


def test_a_tier_is_set(staff, owner, page):
    tier = tiers.in_order().last()
    assert f"{tier.name}Chosen by staff" in text(submit(staff.browser, f"{page}tier/", pinned_tier=tier.pk), "wallet")


def test_a_campaign_is_made_once_after_a_refusal_and_then_followed(staff, owner):
    form = {"code": "not a code!", "amount_nanos": "5", "once": once(staff.browser.get("/console/campaigns/new/"))}
    assert "letters, digits" in text(staff.browser.post("/console/campaigns/new/", form), "id_code_error")
    for _ in range(2):
        staff.browser.post("/console/campaigns/new/", form | {"code": "LAUNCH", "batch": 3})
    campaign = Campaign.objects.get()
    redeeming.redeem(owner.organisation, campaign.codes.first().code, owner.user)
    owner.spend()
    followed = staff.browser.post(f"/console/campaigns/{campaign.pk}/off/", follow=True)
    assert "Spent$0.0002" in text(followed, "results") and "$4.9998" in text(followed, "redemptions")
    assert not Campaign.objects.get().enabled


def test_money_shows_what_was_earned_sold_written_off_and_is_owed(staff, owner):
    owner.give("5")
    owner.buy("20")
    owner.spend()
    owner.spend(outcome="failed", completion_tokens=0)
    money = text(staff.browser.get("/console/money/"), "money")
    for figure in ("Revenue $0.0002", "Credit sold $20.00", "Written off $0.0001", "Credit outstanding $24.9998"):
        assert figure in money


def test_the_last_audit_is_shown_with_its_faults(staff, owner):
    def after_an_audit():
        assert "waits for the jobs" in text(staff.browser.post("/console/money/audit/", follow=True), "audit")
        audit_runs.run_if_due()
        return text(staff.browser.get("/console/money/"), "audit")

    owner.give("5")
    assert "The books balance" in after_an_audit()
    Wallet.objects.filter(pk=owner.organisation.wallet_id).update(balance_nanos=1)
    assert "do not balance" in (shown := after_an_audit()) and owner.organisation.slug in shown
