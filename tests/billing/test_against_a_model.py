"""Hypothesis drives billing at random, and after each step it must agree with a model of a few dicts."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from draftline_billing.ledger import budgets, credit_lines, grants, statements, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Grant, Wallet
from draftline_billing.payments import invoices
from draftline_billing.reports.invoice_audit import check_invoices
from tests.billing.conftest import Purse

pytestmark = pytest.mark.postgres

CENT, DOLLAR = 10**7, 10**9
NANOS = st.integers(1, 60).map(lambda units: units * 123_456_789)  # few values, so that amounts often tie
NANOS_OR_NONE = st.just(0) | NANOS


@dataclass
class ModelGrant:
    row: Grant
    rank: tuple
    left: int = 0
    ended: bool = False
    running: tuple = ()  # the holds that were open when it ended
    debt_paid: int = 0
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
        self.travel = time_machine.travel(datetime(2021, 1, 15, tzinfo=UTC))
        self.clock = self.travel.start()
        self.purse = Purse()
        self.line, self.is_stopped, self.has_passed_limit = 0, False, False
        self.last_month, self.used_since, self.unpaid = None, 0, {}  # the last is by invoice
        self.is_invoiced = False
        self.grants, self.holds, self.debt, self.steps = [], {}, 0, 0
        self.budget, self.spent_by_key = None, 0

    def teardown(self):
        try:
            assert self.purse.faults() == list(check_invoices(self.purse.id, self.purse.id)) == []
        finally:
            self.travel.stop()
            transaction.set_rollback(True)
            self.undo.__exit__(None, None, None)

    # The model

    def balance(self):
        return sum(grant.left for grant in self.grants) - self.debt

    def free(self, spender=""):
        free = self.balance() + self.line - sum(nanos for nanos, _ in self.holds.values())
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

    def take_ended_credit(self):
        kept = 0
        for grant in sorted(self.grants, key=lambda grant: grant.rank):
            if grant.ended:
                held = sum(self.holds[name][0] for name in grant.running if name in self.holds)
                grant.left -= max(0, min(grant.left - max(0, held - kept), self.free()))
                kept += grant.left

    def new_grant(self, nanos, source, days):
        expires_at = days and timezone.now() + timedelta(1000 * days)
        row = self.purse.add(nanos, source, expires_at=expires_at)
        self.grants.append(ModelGrant(row, (days or 99, source == "purchase", row.pk)))
        self.grants[-1].debt_paid = min(nanos, self.debt)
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
        expected = min(wanted, self.free(spender)) if self.free(spender) >= least and not self.is_stopped else None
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

    @rule(name=taken, cost=NANOS_OR_NONE)
    def settle(self, name, cost):
        nanos, spender = self.holds.pop(name, (None, ""))
        charge = nanos if nanos is None else min(cost, nanos)
        assert self.purse.settle(name, cost) == charge
        self.pay_out(charge or 0, lambda grant: grant.ended and name not in grant.running)
        self.spent_by_key += charge if spender else 0
        self.used_since += charge or 0

    @rule(name=taken)
    def lose_lease(self, name):
        self.purse.end_lease(name)
        self.holds.pop(name, None)

    @rule(grant=granted, by_revoking=st.booleans())
    def end_grant(self, grant, by_revoking):
        if not grant.ended:
            (grants.revoke if by_revoking else self.purse.expire)(grant.row)
            grant.ended, grant.rank, grant.running = True, (0, self.steps), tuple(self.holds)
            if by_revoking and self.is_invoiced and grant.debt_paid:
                self.take_ended_credit()
                self.pay_out(grant.debt_paid, lambda other: other.ended)
                self.has_passed_limit = True

    @rule(grant=bought, refunded=NANOS_OR_NONE, disputed=NANOS_OR_NONE)
    def refund_or_dispute(self, grant, refunded, disputed):
        grants.take_back(grant.row, refunded_nanos=refunded, disputed_nanos=disputed)
        refunded = min(refunded, grant.row.amount_nanos)
        disputed = min(disputed, grant.row.amount_nanos - refunded)
        for change in sorted([refunded - grant.refunded, disputed - grant.disputed]):
            if change > 0:
                self.pay_out(change, lambda other: (other is not grant, other.row.source != "purchase"))
            else:
                self.pay_in(grant, -change)
        grant.refunded, grant.disputed, self.has_passed_limit = refunded, disputed, True

    @rule(limit=NANOS_OR_NONE)
    def set_line(self, limit):
        with open_journal([self.purse.id]) as journal:
            credit_lines.set_line(journal.wallets[self.purse.id], limit)
        self.line, self.has_passed_limit = limit, self.has_passed_limit or limit < self.line
        self.is_invoiced |= limit > 0

    @rule(nanos=NANOS)
    def charge_rent(self, nanos):
        with open_journal([self.purse.id]) as journal:
            credit_lines.charge_rent(journal, journal.wallets[self.purse.id], nanos, key=self.steps, description="")
        self.pay_out(nanos, lambda grant: grant.ended)
        self.has_passed_limit = self.is_invoiced = True
        self.used_since += nanos

    @precondition(lambda self: self.debt)
    @rule(is_job_late=st.booleans())
    def end_month(self, is_job_late):
        for name in list(self.holds):
            self.lose_lease(name)
        self.agrees_and_balances()
        self.last_month, self.used_since = timezone.now().date().replace(day=1), 0
        self.clock.move_to(statements.bounds(self.last_month)[1] + timedelta(days=1))
        if not is_job_late:
            self.invoice()

    @precondition(lambda self: self.last_month)
    @rule()
    def invoice(self):
        made = invoices.create(self.purse.id, self.last_month, number=str(self.last_month), due_days=30)
        asked = -self.balance() - self.used_since - sum(self.unpaid.values())
        if asked < DOLLAR or any(each.month == self.last_month for each in self.unpaid):
            assert made is None
        else:
            self.unpaid[made] = (asked + CENT // 2) // CENT * CENT
            assert made.total_nanos == self.unpaid[made]
            self.debt += made.total_nanos - asked
            self.has_passed_limit = True

    @precondition(lambda self: any(self.unpaid.values()))
    @rule(cents=st.none() | st.integers(1, 900), is_voided=st.booleans())
    def pay_or_void(self, cents, is_voided):
        invoice = next(each for each, nanos in self.unpaid.items() if nanos)
        if is_voided:
            invoices.void(invoice)
            self.unpaid[invoice] = 0
        else:
            nanos = cents * CENT if cents else self.unpaid[invoice]
            row = invoices.record_payment(invoice, cents and nanos, note=str(self.steps)).grant
            self.grants.append(ModelGrant(row, (99, True, row.pk)))
            self.pay_in(self.grants[-1], nanos)
            self.unpaid[invoice] = max(0, self.unpaid[invoice] - nanos)
        assert invoice.unpaid_nanos == self.unpaid[invoice]
        self.is_stopped &= self.unpaid[invoice] > 0  # none is overdue, as none has been sent

    @precondition(lambda self: any(self.unpaid.values()))
    @rule()
    def stop(self):
        self.is_stopped = bool(Wallet.objects.filter(pk=self.purse.id).update(is_stopped=True))

    @invariant()
    def agrees_and_balances(self):
        self.steps += 1
        self.take_ended_credit()
        read = wallets.read(self.purse.id)
        assert (read.balance_nanos, read.reserved_nanos) == (self.balance(), self.balance() + self.line - self.free())
        assert {row.pk: row.remaining_nanos for row in read.grants} == {g.row.pk: g.left for g in self.grants if g.left}
        assert self.has_passed_limit or self.free() >= 0


def test_billing_agrees_with_the_model(db):
    with patch("draftline_billing.ledger.journal.clock", lambda: datetime.now(UTC)):  # PostgreSQL's cannot be moved
        run_state_machine_as_test(Billing, settings=settings(max_examples=60, stateful_step_count=35))
