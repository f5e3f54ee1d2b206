"""Hypothesis drives billing at random, and after each step it must agree with a model of a few dicts."""

from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from draftline_billing.ledger import budgets, grants, wallets
from draftline_billing.models import Grant
from tests.billing.conftest import Purse

pytestmark = pytest.mark.postgres

NANOS = st.integers(1, 60)


@dataclass
class ModelGrant:
    row: Grant
    rank: tuple
    left: int = 0
    ended: bool = False
    running: tuple = ()  # the holds that were open when it ended
    refunded: int = 0
    disputed: int = 0


class Billing(RuleBasedStateMachine):
    granted = Bundle("granted")
    bought = Bundle("bought")
    taken = Bundle("taken")

    def __init__(self):
        super().__init__()
        self.undo = transaction.atomic()
        self.undo.__enter__()
        self.purse = Purse()
        self.grants, self.holds, self.debt, self.steps = [], {}, 0, 0
        self.budget, self.spent_by_key, self.ever_reversed = None, 0, False

    def teardown(self):
        try:
            assert self.purse.faults() == []
        finally:
            transaction.set_rollback(True)
            self.undo.__exit__(None, None, None)

    # The model

    def balance(self):
        return sum(grant.left for grant in self.grants) - self.debt

    def free(self, spender=""):
        free = self.balance() - sum(nanos for nanos, _ in self.holds.values())
        if spender and self.budget is not None:
            held = sum(nanos for nanos, whose in self.holds.values() if whose)
            free = min(free, max(0, self.budget - self.spent_by_key - held))
        return free

    def pay_in(self, grant, nanos):
        paid = min(nanos, self.debt)
        self.debt, grant.left = self.debt - paid, grant.left + nanos - paid

    def pay_out(self, nanos, goes_last):
        for grant in sorted(self.grants, key=lambda grant: (goes_last(grant), grant.rank)):
            share = min(nanos, grant.left)
            grant.left, nanos = grant.left - share, nanos - share
        self.debt += nanos

    def new_grant(self, nanos, source, days):
        expires_at = days and timezone.now() + timedelta(days)
        row = self.purse.add(nanos, source, expires_at=expires_at)
        self.grants.append(ModelGrant(row, (days or 99, source == "purchase", row.pk)))
        self.pay_in(self.grants[-1], nanos)
        return self.grants[-1]

    # The steps

    @rule(target=granted, nanos=NANOS, days=st.sampled_from([None, 1, 2]))
    def grant(self, nanos, days):
        return self.new_grant(nanos, "promo", days)

    @rule(target=bought, nanos=NANOS)
    def buy(self, nanos):
        return self.new_grant(nanos, "purchase", None)

    @rule(limit=st.none() | NANOS)
    def set_budget(self, limit):
        budgets.set_budget(self.purse.id, "key", "total", limit)
        self.budget = limit

    @rule(target=taken, wanted=NANOS, least=st.integers(1, 5), spender=st.sampled_from(["", "key"]))
    def take(self, wanted, least, spender):
        name = f"hold {self.steps}"
        expected = min(wanted, self.free(spender)) if self.free(spender) >= least else None
        assert self.purse.take(name, wanted, least, spender).held_nanos == expected
        if expected is not None:
            self.holds[name] = expected, spender
        return name

    @rule(name=taken, wanted=NANOS)
    def resize(self, name, wanted):
        if name in self.holds:
            nanos, spender = self.holds[name]
            self.holds[name] = min(wanted, nanos + max(0, self.free(spender))), spender
        assert self.purse.resize(name, wanted).held_nanos == self.holds.get(name, [None])[0]

    @rule(name=taken, cost=st.integers(0, 60))
    def settle(self, name, cost):
        nanos, spender = self.holds.pop(name, (None, ""))
        charge = nanos if nanos is None else min(cost, nanos)
        assert self.purse.settle(name, cost) == charge
        self.pay_out(charge or 0, lambda grant: grant.ended and name not in grant.running)
        self.spent_by_key += charge if spender else 0

    @rule(name=taken)
    def lose_lease(self, name):
        self.purse.end_lease(name)
        self.holds.pop(name, None)

    @rule(grant=granted, by_revoking=st.booleans())
    def end_grant(self, grant, by_revoking):
        if not grant.ended:
            (grants.revoke if by_revoking else self.purse.expire)(grant.row)
            grant.ended, grant.rank, grant.running = True, (0, self.steps), tuple(self.holds)

    @rule(grant=bought, refunded=st.integers(0, 60), disputed=st.integers(0, 60))
    def refund_or_dispute(self, grant, refunded, disputed):
        grants.take_back(grant.row, refunded_nanos=refunded, disputed_nanos=disputed)
        refunded = min(refunded, grant.row.amount_nanos)
        disputed = min(disputed, grant.row.amount_nanos - refunded)
        for change in sorted([refunded - grant.refunded, disputed - grant.disputed]):
            if change > 0:
                self.pay_out(change, lambda other: (other is not grant, other.row.source != "purchase"))
            else:
                self.pay_in(grant, -change)
        grant.refunded, grant.disputed, self.ever_reversed = refunded, disputed, True

    @invariant()
    def agrees_and_balances(self):
        self.steps += 1
        kept = 0
        for grant in sorted(self.grants, key=lambda grant: grant.rank):
            if grant.ended:
                held = sum(self.holds[name][0] for name in grant.running if name in self.holds)
                grant.left -= max(0, min(grant.left - max(0, held - kept), self.free()))
                kept += grant.left
        read = wallets.read(self.purse.id)
        assert (read.balance_nanos, read.reserved_nanos) == (self.balance(), self.balance() - self.free())
        assert {row.pk: row.remaining_nanos for row in read.grants} == {g.row.pk: g.left for g in self.grants if g.left}
        assert self.ever_reversed or self.free() >= 0


def test_billing_agrees_with_the_model(db):
    run_state_machine_as_test(Billing, settings=settings(max_examples=40, stateful_step_count=30))
