"""Each notice to an organisation is an event too."""

from datetime import timedelta
from unittest.mock import ANY

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from draftline.accounts.models import Organisation
from draftline.catalogue import announcements
from draftline.catalogue.models import Model, PriceChange
from draftline.credit import alerts
from draftline.keys import key_limits
from draftline.outbox import notices
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import events
from draftline.statements import issuing
from draftline_billing.payments.models import Payment
from tests.platform.payments.conftest import shop, stand_in  # noqa: F401 - fixtures
from tests.support import manual, many_wallets
from tests.support.receivers import queued_events
from tests.support.stripe_stand_in.account import BANK_DEBIT, DECLINED_LATER

pytestmark = pytest.mark.postgres


def subscribe_everyone():
    for organisation in Organisation.objects.filter(webhooks=None):
        WebhookEndpoint.objects.create(organisation=organisation, url="https://hooks.test/")


def sweep():
    for job in (alerts.low_balances, alerts.budget_use, alerts.expiring_grants, announcements.sweep, notices.send_due):
        job()


def told():
    return [(event["type"], event["data"]) for event in queued_events()]


def iso(moment):
    return moment.isoformat().replace("+00:00", "Z")


def test_each_sweeps_notice_has_its_figures_and_needs_no_mail(db, settings):
    settings.MAIL_ENABLED = False
    [n] = many_wallets.add(1).ids
    subscribe_everyone()
    sweep()
    sweep()
    model, rise = Model.objects.exclude(retires_at=None).get(), PriceChange.objects.get(is_announced=False)
    budget = {"period": "total", "limit": 0.00008, "spent": 0.000068, "remaining": 0.000012, "resets_at": None}
    before = {"input": 1, "cached_input": 1, "output": 2}
    prices = {"prices": before | {"output": 3}, "previous_prices": before}
    prices |= {"discount_percent": 50, "previous_discount_percent": 50}
    expected = [
        ("balance.low", {"threshold": 0.00004, "balance": 0.000017, "fell_at": ANY}),
        ("budget.warning", {"key_id": None, "key_name": None, **budget}),
        ("budget.warning", {"key_id": n, "key_name": "Key", **budget}),
        ("grant.expiring", {"id": 2 * n, "amount": 0.00008, "remaining": 0.000012, "expires_at": ANY}),
        ("model.price_rising", {"model": model.name, "starts_at": iso(rise.starts_at), **prices}),
        ("model.retiring", {"model": model.name, "retires_at": iso(model.retires_at), "successor": None}),
    ]
    assert len(told()) == len(expected) and all(each in told() for each in expected), told()


def test_a_budget_that_goes_on_moving_is_told_once_even_after_the_log_is_pruned(owner):
    subscribe_everyone()
    owner.give("1")
    key_limits.change(owner.key, owner.user, budget_nanos=2_000_000)

    def after(requests):
        WebhookDelivery.objects.all().delete()
        for _ in range(requests):
            owner.spend()
        sweep()
        return [kind for kind, _ in told()]

    assert [after(8), after(1), after(1)] == [["budget.warning"], [], ["budget.exhausted"]]


def test_a_withdrawal_names_the_event_and_the_same_plan_is_then_a_new_one(db):
    many_wallets.add(1)
    subscribe_everyone()
    announcements.sweep()
    announcements.withdraw(announcements.price_occasion(PriceChange.objects.get(is_announced=False)), "Called off")
    announcements.withdraw(announcements.retirement_occasion(Model.objects.exclude(retires_at=None).get()), "Moved")
    announcements.sweep()
    queued = queued_events()
    assert told()[2:4] == [
        ("announcement.withdrawn", {"event_id": each["id"], "event_type": each["type"]}) for each in queued[:2]
    ]
    assert told()[4:] == told()[:2] and len({each["id"] for each in queued}) == 6


def test_more_endpoints_take_no_more_statements(db):
    def statements_for(wallets):
        Model.objects.update(retires_at=None)
        PriceChange.objects.all().delete()
        many_wallets.add(wallets)
        subscribe_everyone()
        with CaptureQueriesContext(connection) as captured:
            sweep()
        return len(captured)

    assert statements_for(2) == statements_for(6)
    assert WebhookDelivery.objects.count() == 8 * 6


def test_a_statement_is_an_event(db):
    month = many_wallets.add(1, rolled_up=True).month
    subscribe_everyone()
    issued = issuing.issue(Organisation.objects.get(), month)
    figures = {"charges": 0.000034, "rent": 0, "closing_balance": 0.000051}
    assert told() == [("statement.issued", {"number": issued.number, "month": f"{month:%Y-%m}", **figures})]


def test_failed_top_ups_of_both_kinds_are_events(shop):  # noqa: F811
    subscribe_everyone()
    shop.stripe.settle_debit(shop.buy("30", BANK_DEBIT)["id"], paid=False)
    shop.hear()
    shop.set_up_auto_top_up(DECLINED_LATER)
    shop.tick()
    shop.hear()
    assert shop.mail() == ["Your payment failed", "Auto top-up is paused"]
    debit, auto = Payment.objects.order_by("pk")
    assert len(told()) == 3 and "declined" in auto.failure
    for payment, kind, amount in ((debit, "checkout", 30), (auto, "auto", 10)):
        data = {"id": str(payment.reference), "kind": kind, "amount": amount, "failure": payment.failure}
        assert ("payment.failed", data) in told()
    assert ("auto_top_up.halted", {"state": "paused", "reason": ANY, "resumes_at": None}) in told()


def test_auto_top_up_at_its_ceiling_says_when_it_resumes(shop):  # noqa: F811
    subscribe_everyone()
    shop.set_up_auto_top_up(threshold="50", monthly_ceiling="29.99")
    for _ in range(4):
        shop.tick()
    assert shop.mail() == ["Auto top-up has reached its ceiling"]
    next_month = (Payment.objects.first().created_at.replace(day=1) + timedelta(days=32)).strftime("%Y-%m-01T00:00:00Z")
    assert told() == [("auto_top_up.halted", {"state": "at_ceiling", "reason": ANY, "resumes_at": next_month})]


def test_the_manual_lists_every_type():
    assert {*events.TYPES, events.TEST} <= set(manual.code_spans("docs/api/webhooks.md"))
