"""Who has paid, and what became of all credit, as staff see it."""

import pytest
from django.utils import timezone

from draftline.credit import adjustments
from draftline.promos import campaigns, redeeming
from draftline_billing.ledger import grants
from draftline_billing.models import Grant, Redemption
from draftline_billing.promos import clusters
from tests.support.people import caller_of, person
from tests.web.reading import text


def spend(person, dollars):
    return person.spend(prompt_tokens=dollars * 10**6, completion_tokens=0)


@pytest.mark.parametrize(
    ("history", "has_paid"),
    [("a refunded request", False), ("a refunded purchase", False), ("a purchase", True), ("a grant", True)],
)
def test_the_gateway_and_the_cluster_preview_agree_on_who_has_paid(owner, history, has_paid):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    redeeming.redeem(owner.organisation, "HELLO", owner.user, "192.0.2.1")
    match history:
        case "a refunded request":
            adjustments.refund(spend(owner, 1), None, reason="Sorry")
        case "a refunded purchase":
            grants.take_back(owner.buy("20"), refunded_nanos=20 * 10**9, disputed_nanos=0)
        case "a purchase":
            owner.buy("20")
        case "a grant":
            owner.give("20")
    previewed = clusters.unspent_grants("network", Redemption.objects.get().network)
    assert caller_of(owner.organisation).is_paying == has_paid
    assert set(previewed.values_list("has_paid", flat=True)) == {has_paid}


def test_what_was_given_less_what_became_of_it_is_outstanding(staff, owner, stranger):
    adjustments.revoke(owner.give("1000"), None, reason="A slip")
    Grant.objects.filter(pk=owner.give("7").pk).update(expires_at=timezone.now())
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    redeeming.redeem(owner.organisation, "HELLO", owner.user)
    bought = owner.buy("20")
    adjustments.refund(spend(owner, 1), None, reason="Sorry")
    spend(owner, 8)
    grants.take_back(bought, refunded_nanos=4 * 10**9, disputed_nanos=0)
    disputed = stranger.buy("10")
    spend(stranger, 2)
    grants.take_back(disputed, refunded_nanos=0, disputed_nanos=10 * 10**9)
    shown = text(staff.browser.get("/console/money/"), "credit").replace("$", "").replace(".00", "")
    for row in (
        "Promo 5 5 0 0 0 0",
        "Purchase 30 5 0 0 12 13",
        "Admin 1,007 0 7 1,000 0 0",
        "Owed to the site 0 0 0 0 2 -2",
        "Total 1,042 10 7 1,000 14 11",
    ):
        assert row in shown


@pytest.mark.parametrize("redeemed", ["before the refund", "after it"])
def test_promo_credit_that_a_refund_took_is_not_shown_as_spent(staff, owner, redeemed):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    bought = owner.buy("20")
    spend(owner, 18)
    steps = [
        lambda: redeeming.redeem(owner.organisation, "HELLO", owner.user),
        lambda: grants.take_back(bought, refunded_nanos=20 * 10**9, disputed_nanos=0),
    ]
    for step in steps if redeemed == "before the refund" else steps[::-1]:
        step()
    shown = text(staff.browser.get("/console/money/"), "credit").replace("$", "").replace(".00", "")
    if redeemed == "before the refund":
        assert "Promo 5 0 0 0 5 0 Purchase 20 18 0 0 2 0" in shown
        assert "Owed to the site 0 0 0 0 13 -13 Total 25 18 0 0 20 -13" in shown
    else:
        assert "Paid a debt= Outstanding Promo 5 0 0 0 0 5 0 Purchase 20 18 0 0 2 0 0" in shown
        assert "Owed to the site 0 0 0 0 18 -5 -13 Total 25 18 0 0 20 0 -13" in shown


def test_revoking_a_cluster_reaches_promo_credit_that_came_back_as_a_refund(staff):
    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    farm = [person(f"bot{number}@farm.example") for number in range(3)]
    for bot in farm:
        redeeming.redeem(bot.organisation, "HELLO", bot.user)
    for dollars in (5, 2):  # the second is paid by the first's refund
        adjustments.refund(spend(farm[0], dollars), None, reason="Sorry")
    assert [each.unspent_nanos for each in clusters.largest()] == [15 * 10**9]
    listed = staff.browser.get("/api/v1/clusters/grants?trait=domain&value=farm.example").json()["data"]
    revoking = {"grants": [each["id"] for each in listed], "reason": "Farming"}
    staff.browser.post("/api/v1/clusters/revoke", revoking, "application/json")
    assert [bot.balance().balance_nanos for bot in farm] == [0, 0, 0]
