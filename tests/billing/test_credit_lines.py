import pytest
from django.db import IntegrityError, transaction
from django.db.models import F

from draftline_billing.ledger import charges, credit_lines, grants, purchases, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Wallet

pytestmark = pytest.mark.postgres


def set_line(purse, nanos):
    with open_journal([purse.id]) as journal:
        credit_lines.set_line(journal.wallets[purse.id], nanos)


def spend(purse, name, nanos):
    purse.take(name, nanos)
    return purse.settle(name, nanos)


def refuses_one_more_held(purse):
    try:
        with transaction.atomic():
            Wallet.objects.filter(pk=purse.id).update(reserved_nanos=F("reserved_nanos") + 1)
            transaction.set_rollback(True)
    except IntegrityError:
        return True
    return False


def test_holds_reach_the_line_and_the_database_allows_no_more(purse):
    purse.add(30)
    set_line(purse, 100)
    assert purse.take("a", 120).held_nanos == 120
    assert not refuses_one_more_held(purse)
    assert purse.take("b", 120).held_nanos == 10
    assert purse.take("c", 1).held_nanos is None
    assert refuses_one_more_held(purse)
    assert (purse.settle("a", 120), purse.settle("b", 50), purse.read()) == (120, 10, (-100, 0))


def test_a_lowered_line_stops_only_new_holds_and_the_check_tightens_as_it_is_paid(purse):
    set_line(purse, 100)
    spend(purse, "a", 60)
    purse.take("running", 30)
    set_line(purse, 20)
    assert purse.take("new", 1, least=0).held_nanos is None
    assert purse.resize("running", 40).held_nanos == 30
    assert refuses_one_more_held(purse)
    assert purse.settle("running", 30) == 30
    purse.add(75)
    assert purse.take("new", 50).held_nanos == 5
    assert refuses_one_more_held(purse)


def test_credit_expires_though_later_requests_run_on_the_line(purse):
    promo = purse.add(50, "promo")
    set_line(purse, 100)
    purse.take("earlier", 50)
    purse.expire(promo)
    purse.take("later", 100)
    purse.settle("earlier", 10)
    assert purse.read() == (0, 100)


def test_a_line_counts_as_having_paid(purse):
    set_line(purse, 100)
    purse.add(7, "purchase")
    assert purchases.paid_nanos(purse.id) == 107


def test_under_a_live_key_debt_on_a_line_is_real_whatever_test_cards_did_before(purse, settings):
    grants.take_back(purse.add(50, "purchase", is_play_money=True), refunded_nanos=50, disputed_nanos=0)
    settings.STRIPE_SECRET_KEY = "sk_live_x"
    set_line(purse, 100)
    spend(purse, "a", 40)
    wallets.apply_what_is_due()
    assert (spend(purse, "b", 5), purse.read()) == (5, (-45, 0))
    charges.refund(purse.id, "a", description="Sorry")
    assert purse.read() == (-5, 0)
