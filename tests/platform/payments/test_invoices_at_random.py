"""Months of seeded events between a customer, staff, the jobs and Stripe. The balance must follow the cash."""

import random
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from draftline.invoices import collecting, monthly
from draftline_billing.database import total
from draftline_billing.models import LedgerEntry
from draftline_billing.payments.models import Invoice
from tests.support.contracts import give_line

CENT, DOLLAR = 10**7, 10**9
STEPS = (
    3 * ["spend", "jobs"] + 2 * ["end_month", "pay", "record", "reverse"] + ["hear", "void", "give", "refund", "lose"]
)


class Walk:
    def __init__(self, shop, clock, seed):
        self.shop, self.clock, self.random = shop, clock, random.Random(seed)
        self.net_nanos, self.recorded, self.intents = 0, [], []

    def payable(self):
        return [each for each in self.shop.stripe.all("invoice") if each["status"] == "open"]

    def unpaid(self):
        return list(Invoice.objects.filter(status__in=Invoice.UNPAID).order_by("pk"))

    def one_of(self, found):
        return [found.pop(self.random.randrange(len(found)))] if found else []

    def spend(self):
        tokens = self.random.randint(1, 90_000_000)
        self.net_nanos -= self.shop.owner.spend(prompt_tokens=tokens, completion_tokens=0).cost_nanos

    def end_month(self):
        self.clock.shift(timedelta(days=31))
        self.shop.stand_in.remembered.clear()
        monthly.sweep()

    def jobs(self):
        self.clock.shift(timedelta(hours=7))
        monthly.sweep()
        self.shop.sweep(timedelta())

    def hear(self):
        self.shop.hear()

    def pay(self, is_exact=False):
        for theirs in self.one_of(self.payable()):
            left = theirs["amount_due"] - theirs["amount_paid"]
            cents = left if is_exact else self.random.choice([left, self.random.randint(1, left + 900)])
            self.intents.append(self.shop.stripe.pay_invoice(theirs["id"], cents))
            self.net_nanos += cents * CENT

    def record(self):
        for invoice in self.one_of(self.unpaid()):
            nanos = self.random.choice([None, self.random.randint(1, 6000) * CENT])
            paid = collecting.record_payment(invoice, None, reference=str(self.random.random()), amount_nanos=nanos)
            self.recorded.append(paid.pk)
            self.net_nanos += paid.grant.amount_nanos

    def reverse(self):
        for pk in self.one_of(self.recorded):
            collecting.reverse_payment(paid := collecting.find_payment(pk), None, reason="Bounced")
            self.net_nanos -= paid.grant.amount_nanos

    def void(self):
        for invoice in self.one_of(self.unpaid()):
            collecting.void(invoice, None, reason="Wrong")

    def give(self):
        self.net_nanos += self.shop.owner.give(str(self.random.randint(1, 80))).amount_nanos

    def refund(self):
        for intent in self.one_of(self.intents):
            refund = self.shop.refund({"payment_intent": intent["id"]}, self.random.randint(1, intent["amount"]))
            self.net_nanos -= refund["amount"] * CENT

    def lose(self):
        steps = ["/v1/invoices", "/v1/invoiceitems", "/finalize", "/pay", "/void", "/balance_transactions"]
        self.shop.stand_in.lose_answers_to = self.random.choice(steps)
        self.jobs()
        self.shop.stand_in.lose_answers_to = None

    def settle(self):
        """Let the news arrive, check that everything agrees, and return the balance."""
        for _ in range(3):
            self.jobs()
            self.hear()
        balance_nanos = self.shop.owner.balance().balance_nanos
        assert balance_nanos == self.net_nanos + total(LedgerEntry.objects.filter(kind="rounding"), "amount_nanos")
        assert {each["id"] for each in self.payable()} == {each.stripe_id for each in self.unpaid()}
        return balance_nanos


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.repeat) for seed in range(3, 120))])
def test_every_dollar_is_asked_for_and_credited_once(shop, seed):
    if connection.vendor == "postgresql":
        pytest.skip("PostgreSQL's clock cannot be moved.")
    give_line(shop.owner, "100000")
    with time_machine.travel(timezone.now() + timedelta(seconds=1)) as clock:
        walk = Walk(shop, clock, seed)
        for step in walk.random.choices(STEPS, k=70):
            getattr(walk, step)()
        walk.settle()
        walk.end_month()
        assert -walk.settle() < sum(each.unpaid_nanos for each in walk.unpaid()) + DOLLAR
        while walk.payable():
            walk.pay(is_exact=True)
        assert walk.settle() > -DOLLAR and not walk.unpaid()
