"""Each request here costs $0.0002, half of it for the prompt."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from draftline.catalogue import announcements
from draftline.credit import alerts, limits
from draftline.keys import api_keys, key_limits
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline_billing import database
from draftline_billing.ledger import grants
from tests.support.people import person

pytestmark = pytest.mark.postgres

REQUEST_NANOS = 200_000


def sweep():
    for task in (alerts.low_balances, alerts.budget_use, alerts.expiring_grants, announcements.sweep, notices.send_due):
        task()


@pytest.fixture
def news(db):
    """Sweeps twice, and gives the subjects of the notices since it was last called."""
    seen = []

    def subjects():
        sweep()
        sweep()
        new = list(Notice.objects.exclude(pk__in=seen).order_by("pk"))
        seen.extend(notice.pk for notice in new)
        return [notice.subject for notice in new]

    return subjects


def spend(who, requests):
    for _ in range(requests):
        who.spend()


def test_a_fall_below_the_threshold_is_told_once_and_again_after_a_top_up(owner, news):
    owner.give("0.001")
    limits.set_threshold(owner.organisation, 4 * REQUEST_NANOS, owner.user)
    spend(owner, 1)
    assert news() == []  # at it is not below it
    spend(owner, 1)
    assert news() == ["Your balance fell below $0.0008"]
    owner.give("0.0001")
    spend(owner, 1)
    assert news() == []
    owner.give("0.0004")
    spend(owner, 1)  # up and down again between two sweeps
    assert news() == ["Your balance fell below $0.0008"]


def test_a_new_threshold_does_not_tell_of_earlier_falls(owner, news):
    owner.give("0.001")
    spend(owner, 3)
    limits.set_threshold(owner.organisation, 4 * REQUEST_NANOS, owner.user)
    spend(owner, 1)
    assert news() == []


@pytest.mark.parametrize("left_over_nanos", [0, 3, 100_001])
def test_a_budget_is_told_at_80_percent_and_when_no_request_fits(owner, news, left_over_nanos):
    owner.give("1")
    key_limits.change(owner.key, owner.user, budget_nanos=10 * REQUEST_NANOS + left_over_nanos)
    spend(owner, 7)
    assert news() == []
    spend(owner, 2)
    assert news() == ["The monthly budget of the key “First key” is 80% spent"]
    spend(owner, 1)
    assert news() == ["The monthly budget of the key “First key” is used up"]


def test_one_large_prompt_does_not_make_a_budget_look_used_up(owner, news):
    owner.give("2")
    limits.set_cap(owner.organisation, 10**9, owner.user)
    owner.spend()
    heard = []
    for prompt_tokens in (550_000, 270_000, 179_400):
        owner.spend(prompt_tokens=prompt_tokens)
        heard.append(news())
    assert heard == [[], ["Your monthly cap is 80% spent"], ["Your monthly cap is used up"]]


def test_a_cap_that_is_spent_at_once_is_told_once_and_again_when_raised(owner, news):
    owner.give("1")
    limits.set_cap(owner.organisation, REQUEST_NANOS, owner.user)
    spend(owner, 1)
    assert news() == ["Your monthly cap is used up"]
    limits.set_cap(owner.organisation, 5 * REQUEST_NANOS, owner.user)
    spend(owner, 3)
    assert news() == ["Your monthly cap is 80% spent"]


def test_a_new_period_is_told_anew(owner, news, monkeypatch):
    owner.give("1")
    key_limits.change(owner.key, owner.user, budget_nanos=REQUEST_NANOS, budget_period="daily")
    for days in range(2):
        now = database.database_now() + timedelta(days=days)
        for name in ("ledger.journal.clock", "ledger.budgets.database_now", "database.database_now"):
            monkeypatch.setattr(f"draftline_billing.{name}", lambda now=now: now)
        assert news() == []
        spend(owner, 1)
        assert news() == ["The daily budget of the key “First key” is used up"]


def test_a_revoked_keys_budget_is_not_told(owner, news):
    owner.give("1")
    key_limits.change(owner.key, owner.user, budget_nanos=REQUEST_NANOS)
    spend(owner, 1)
    api_keys.revoke(owner.key, owner.user)
    assert news() == []


def test_only_a_grant_with_credit_left_is_told_a_week_before_it_expires(owner, news):
    soon = timezone.now() + timedelta(days=6)
    owner.give("0.0002", expires_at=soon - timedelta(days=1))
    owner.give("2", expires_at=soon)
    owner.give("3", expires_at=soon + timedelta(days=2))
    owner.give("4")
    spend(owner, 2)
    owner.give("5", expires_at=soon)
    grants.revoke(owner.organisation.wallet.grants.latest("pk"))
    assert news() == [f"$1.9998 of your credit expires on {soon:%Y-%m-%d}"]


def test_organisations_with_nothing_new_cost_a_sweep_no_queries(db):
    counts = []
    for number in range(3):
        one = person(f"{number}@example.com")
        one.give("0.001", expires_at=timezone.now() + timedelta(days=1))
        limits.set_threshold(one.organisation, 5 * REQUEST_NANOS, one.user)
        limits.set_cap(one.organisation, REQUEST_NANOS, one.user)
        spend(one, 1)
        sweep()
        with CaptureQueriesContext(connection) as queries:
            sweep()
        counts.append(len(queries))
    assert (len(set(counts)), Notice.objects.count()) == (1, 9)
