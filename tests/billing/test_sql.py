import pytest

from draftline_billing.database import execute
from draftline_billing.models import Budget, Wallet

pytestmark = pytest.mark.postgres

ODD = ["", "NULL", "a,b", 'a"b', "a'b", "a\\b", "{a}", " a ", "%s", "a\nb", "é"]


def test_a_set_matches_exactly_its_members_whatever_they_hold(db):
    wallet = Wallet.objects.create()
    Budget.objects.bulk_create(Budget(wallet=wallet, spender=name, limit_nanos=1) for name in [*ODD, "a", "b"])

    def spenders(condition, names):
        return {name for (name,) in execute(f"SELECT spender FROM billing_budget WHERE spender {condition}", names)}

    assert (spenders("IN %s", ODD), spenders("NOT IN %s", ODD)) == (set(ODD), {"a", "b"})
    assert spenders("IN %s", []) == set()
