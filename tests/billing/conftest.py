import itertools

import pytest
from django.utils import timezone

from draftline_billing.ledger import grants, holds, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Grant, Hold, Wallet
from draftline_billing.reports.audit import check_wallets

_keys = itertools.count()


class Purse:
    """One wallet, with each billing call in a journal of its own."""

    def __init__(self):
        self.id = Wallet.objects.create().pk

    def add(self, nanos, source="admin", **options):
        return grants.add(self.id, nanos, source, key=str(next(_keys)), **options)[0]

    def take(self, name, wanted, least=1, spender=""):
        with open_journal([self.id], [name], [spender]) as journal:
            return holds.take(journal, self.id, name, least_nanos=least, wanted_nanos=wanted, notes={}, spender=spender)

    def resize(self, name, wanted):
        with open_journal([self.id], [name]) as journal:
            return holds.resize(journal, name, wanted_nanos=wanted, used_nanos=0, notes={})

    def settle(self, name, cost):
        with open_journal([self.id], [name]) as journal:
            return holds.settle(journal, name, cost)

    def expire(self, grant):
        Grant.objects.filter(pk=grant.pk).update(expires_at=timezone.now())

    def end_lease(self, name):
        Hold.objects.filter(pk=name).update(lease_ends_at=timezone.now())

    def read(self):
        balance = wallets.read(self.id)
        return balance.balance_nanos, balance.reserved_nanos

    def faults(self):
        return [fault for _, fault in check_wallets(self.id, self.id)]


@pytest.fixture
def purse(db):
    purse = Purse()
    yield purse
    assert purse.faults() == []
