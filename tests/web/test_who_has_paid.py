"""Who has paid, and what became of all credit, as staff see it."""

import pytest
from django.utils import timezone

from draftline.accounts import credit
from draftline.gateway import callers
from draftline_billing import clusters, reversals
from draftline_billing.models import Grant, Redemption
from tests.web.reading import text


def spend(person, dollars):
    return person.spend(prompt_tokens=dollars * 10**6, completion_tokens=0)


@pytest.mark.parametrize(
    ("history", "has_paid"),
    [("a refunded request", False), ("a refunded purchase", False), ("a purchase", True), ("a grant", True)],
)
def test_the_gateway_and_the_cluster_preview_agree_on_who_has_paid(owner, history, has_paid):
    credit.create_promo("HELLO", 5 * 10**9, None)
    credit.redeem(owner.organisation, "HELLO", owner.user, "192.0.2.1")
    match history:
        case "a refunded request":
            credit.refund(spend(owner, 1), None, reason="Sorry")
        case "a refunded purchase":
            reversals.match(owner.buy("20"), refunded_nanos=20 * 10**9, disputed_nanos=0)
        case "a purchase":
            owner.buy("20")
        case "a grant":
            owner.give("20")
    [previewed] = clusters.unspent_grants("network", Redemption.objects.get().network)
    assert callers.load_caller(owner.key.secret_hash).is_paying == previewed.has_paid == has_paid


def test_what_was_given_less_what_became_of_it_is_outstanding(staff, owner, stranger):
    credit.revoke(owner.give("1000"), None, reason="A slip")
    Grant.objects.filter(pk=owner.give("7").pk).update(expires_at=timezone.now())
    credit.create_promo("HELLO", 5 * 10**9, None)
    credit.redeem(owner.organisation, "HELLO", owner.user)
    bought = owner.buy("20")
    credit.refund(spend(owner, 1), None, reason="Sorry")
    spend(owner, 8)
    reversals.match(bought, refunded_nanos=4 * 10**9, disputed_nanos=0)
    disputed = stranger.buy("10")
    spend(stranger, 2)
    reversals.match(disputed, refunded_nanos=0, disputed_nanos=10 * 10**9)
    shown = text(staff.browser.get("/console/money/"), "credit").replace("$", "").replace(".00", "")
    for row in (
        "Promo 5 5 0 0 0 0",
        "Purchase 30 3 0 0 14 13",
        "Admin 1,007 0 7 1,000 0 0",
        "Owed to the site 0 2 0 0 0 -2",
        "Total 1,042 10 7 1,000 14 11",
    ):
        assert row in shown
