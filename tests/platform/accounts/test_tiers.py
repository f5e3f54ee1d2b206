import subprocess
import sys

import pytest

from draftline.accounts import organisations, tiers
from draftline.accounts.models import AuditEvent, Tier
from draftline.core.errors import DraftlineError
from draftline.promos import campaigns, redeeming
from draftline_billing.ledger import grants
from tests.support.people import caller_of
from tests.support.tiers import small_tiers

pytestmark = pytest.mark.postgres

USD = 10**9


@pytest.fixture(autouse=True)
def _tiers(db):
    small_tiers()


def tier_of(person):
    return str(tiers.of(person.organisation))


def test_only_purchases_net_of_refunds_and_disputes_raise_the_tier(owner, stranger):
    owner.give("100")
    campaigns.create("HELLO", None, amount_nanos=100 * USD)
    redeeming.redeem(owner.organisation, "HELLO", owner.user, None)
    owner.buy("4.99")
    assert tier_of(owner) == "Free"
    owner.buy("0.01")
    assert (tier_of(owner), tier_of(stranger)) == ("Paid", "Free")
    purchase = owner.buy("45")
    assert tier_of(owner) == "Big"
    for refunded, disputed, expected in [(1, 0, "Paid"), (0, 0, "Big"), (0, 1, "Paid")]:
        grants.take_back(purchase, refunded_nanos=refunded, disputed_nanos=disputed)
        assert tier_of(owner) == expected


@pytest.mark.parametrize("name", ["Free", "Partner"])
def test_a_pin_outranks_payments_until_its_tier_is_deleted(owner, name):
    owner.buy("5")
    organisations.set_limits(owner.organisation, None, pinned_tier=tiers.find(name))
    assert (tier_of(owner), tiers.summary_for(owner.organisation).next_tier) == (name, None)
    tiers.delete(tiers.find(name), None)
    owner.organisation.refresh_from_db()
    assert tier_of(owner) == "Paid"
    assert AuditEvent.objects.get(action="tier.deleted").details["unpinned"] == [owner.organisation.slug]


def test_an_override_replaces_one_limit_and_no_tier_means_no_limit(owner):
    organisations.set_limits(owner.organisation, None, requests_per_minute=0, concurrent_requests=7)
    assert (
        tiers.summary_for(owner.organisation).rates == caller_of(owner.organisation).organisation_rates == (0, 1000, 7)
    )
    Tier.objects.all().delete()
    assert tiers.summary_for(owner.organisation).rates == caller_of(owner.organisation).organisation_rates == (0, 0, 7)


def test_the_next_tier_is_the_nearest_that_would_raise_a_limit(owner):
    owner.buy("2")
    assert tiers.summary_for(owner.organisation).next_tier == tiers.TierUpgrade("Paid", 3 * USD, (100, 100_000, 200))
    tiers.save(tiers.find("Paid"), None, tokens_per_minute=1000)
    organisations.set_limits(owner.organisation, None, requests_per_minute=9, concurrent_requests=0)
    assert tiers.summary_for(owner.organisation).next_tier == tiers.TierUpgrade("Big", 48 * USD, (9, 200_000, 0))
    organisations.set_limits(owner.organisation, None, tokens_per_minute=0)
    assert tiers.summary_for(owner.organisation).next_tier is None


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"name": "PAID"}, "already exists"),
        ({"name": " "}, "cannot be empty"),
        ({"name": "New", "from_paid_nanos": 0}, "'Free' already starts at"),
        ({"name": "New", "tokens_per_minute": 2**31}, "whole number from 0"),
    ],
)
def test_a_tier_that_cannot_be_is_refused(terms, cause):
    with pytest.raises(DraftlineError, match=cause):
        tiers.save(Tier(), None, **terms)


# It runs in an installation of its own, since the tests' database cannot be taken back to before tiers.
UPGRADE = """
import django
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

django.setup()
call_command("migrate", "billing", verbosity=0)
executor = MigrationExecutor(connection)
old = executor.migrate([("accounts", "0002_key_limits")]).apps.get_model("accounts", "Organisation")
from draftline_billing.models import Wallet
for slug, limits in [("free", {}), ("limited", {"requests_per_minute": 5000, "concurrent_requests": 3})]:
    old.objects.create(name=slug, slug=slug, wallet_id=Wallet.objects.create().pk, **limits)
call_command("migrate", "accounts", verbosity=0)

from draftline.accounts import organisations, tiers
new = organisations.create("new")
for slug in ("free", "limited", "new"):
    print(*tiers.summary_for(organisations.find(slug)).rates)
print(tiers.summary_for(new).next_tier.to_pay_nanos)
"""


def test_an_upgrade_keeps_the_limits_of_old_organisations_and_gives_new_ones_a_tier(environment, tmp_path):
    (tmp_path / "data").mkdir()
    environment.update(DJANGO_SETTINGS_MODULE="draftline.server.settings", DRAFTLINE_SECRET_KEY="t" * 50)
    result = subprocess.run([sys.executable, "-P", "-c", UPGRADE], env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["0 0 0", "5000 0 3", "1200 2000000 64", str(5 * USD)], result.stderr
