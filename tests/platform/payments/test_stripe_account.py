"""The site's own Stripe account: its key's rights and mode, and its allowance of reads."""

from datetime import timedelta

import pytest
from django.core.cache import cache
from django.utils import timezone

from draftline.accounts import tiers
from draftline.accounts.models import Tier
from draftline.credit import adjustments
from draftline.ops.doctor import payments as doctor
from draftline.ops.doctor.findings import CheckFailed, CheckNote
from draftline.teams import closing
from draftline_billing.database import utc_today
from draftline_billing.errors import BillingError
from draftline_billing.ledger import holds, statements, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.payments import sweep
from draftline_billing.payments.models import Payment
from draftline_billing.reports import balance_sheet
from tests.support.people import has_paid
from tests.support.stripe_stand_in.server import LEAST_READS_A_MONTH, READS_A_TRANSACTION, SECRET_KEY
from tests.web.reading import text


def use_key(shop, settings, key):
    settings.STRIPE_SECRET_KEY = shop.stand_in.key = key


@pytest.mark.parametrize("kind", ["checkout.session", "payment_intent", "charge", "refund", "dispute", "setup_intent"])
def test_nobody_is_sent_to_pay_with_a_key_that_could_not_see_the_payment(shop, kind):
    shop.stand_in.unreadable = {kind}
    assert "key is not set up to take payments" in text(shop.ask_to_buy())
    assert shop.stripe.all("checkout.session") == []
    with pytest.raises(CheckFailed, match=f"(?i)may not read {kind.replace('_', '')}s"):
        doctor.keys(has_tables=True)
    shop.stand_in.unreadable = set()
    shop.buy("20")
    shop.hear()
    assert shop.balance() == "$20.00"


def test_no_saved_card_is_charged_with_such_a_key(shop):
    shop.set_up_auto_top_up()
    shop.stand_in.unreadable = {"refund"}
    cache.clear()  # the last check has aged
    shop.tick()
    assert (shop.stripe.all("payment_intent"), shop.state()) == ([], "on")
    shop.stand_in.unreadable = set()
    shop.sweep()
    assert shop.balance() == "$10.00"


def test_a_quiet_site_uses_a_small_part_of_its_reads(shop):
    shop.buy()
    shop.hear()
    shop.stand_in.reads, hours = 0, 3
    for _ in range(hours * 60):
        shop.sweep(timedelta(minutes=1))
    assert 0 < shop.stand_in.reads / hours * 24 * 31 < LEAST_READS_A_MONTH / 5


def test_watching_a_refund_to_the_end_takes_fewer_reads_than_its_payment_allows(shop):
    shop.refund(shop.buy(), 500)
    shop.hear()
    while check_at := Payment.objects.get().check_at:
        sweep.check_what_is_due(last := check_at)
    assert last - timezone.now() > timedelta(days=119) and shop.stand_in.reads < READS_A_TRANSACTION


@pytest.mark.parametrize("first", ["a request", "a page", "the jobs"])
def test_play_money_cannot_be_spent_once_the_key_is_live(shop, settings, first):
    organisation, lowest = shop.owner.organisation, tiers.of(shop.owner.organisation)
    Tier.objects.create(name="Bought", from_paid_nanos=499 * 10**9)
    shop.buy("500")
    shop.hear()
    refunded, kept = shop.owner.spend(), shop.owner.spend()
    adjustments.refund(refunded, None, reason="Sorry")
    assert tiers.of(organisation) != lowest
    use_key(shop, settings, "sk_live_standin")
    assert tiers.of(organisation) == lowest and not has_paid(organisation.wallet_id)
    if first == "a request":
        with open_journal([organisation.wallet_id]) as journal:
            cover = holds.take(journal, organisation.wallet_id, "request", least_nanos=1, wanted_nanos=1, notes={})
        assert cover.held_nanos is None
    elif first == "a page":
        assert shop.balance() == "$0.00"
    else:
        wallets.apply_what_is_due()
    assert shop.ledger()[-2:] == [("revocation", "-$499.9996"), ("revocation", "-$0.0002")]
    with pytest.raises(BillingError, match="test card"):
        adjustments.refund(kept, None, reason="Sorry")
    shop.buy("20")
    shop.sweep()
    assert shop.balance() == "$20.00"


def test_in_production_play_money_lasts_only_while_a_test_key_is_set(shop, settings):
    wallet_id = shop.owner.organisation.wallet_id
    shop.buy("500")
    shop.hear()
    settings.STRIPE_SECRET_KEY = ""
    assert shop.balance() == "$500.00"
    settings.PRODUCTION, settings.STRIPE_SECRET_KEY = True, SECRET_KEY
    assert shop.balance() == "$500.00" and has_paid(wallet_id)
    with pytest.raises(CheckNote, match="anyone can get credit with a test card"):
        doctor.mode()
    settings.STRIPE_SECRET_KEY = ""
    assert shop.balance() == "$0.00" and not has_paid(wallet_id)


def test_a_site_that_has_taken_real_money_sells_nothing_for_play_money(shop, settings):
    use_key(shop, settings, "sk_live_standin")
    shop.buy("20")
    shop.sweep()
    use_key(shop, settings, SECRET_KEY)
    assert "key is not set up to take payments" in text(shop.ask_to_buy())
    with pytest.raises(CheckFailed, match="this is a test key"):
        doctor.keys(has_tables=True)


def test_a_checkout_left_open_in_test_mode_does_not_stop_closing(shop, settings):
    shop.ask_to_buy()
    use_key(shop, settings, "sk_live_standin")
    closing.close_organisation(shop.owner.member)
    assert not shop.owner.organisation.memberships.exists()


@pytest.mark.parametrize("first", ["a purchase", "a page", "the jobs"])
def test_debt_from_play_money_is_void_once_the_key_is_live_and_real_debt_is_not(shop, settings, first):
    def buy_spend_and_refund(dollars):
        session = shop.buy("20")
        shop.sweep()
        shop.spend(dollars)
        shop.refund(session, 2000)
        shop.sweep(timedelta(hours=7))

    buy_spend_and_refund(14)
    assert shop.balance() == "-$14.00"
    use_key(shop, settings, "sk_live_standin")
    if first == "a page":
        assert shop.balance() == "$0.00"
    elif first == "the jobs":
        wallets.apply_what_is_due()
        assert shop.ledger()[-1] == ("revocation", "$14.00")
    buy_spend_and_refund(3)
    assert shop.ledger()[3:5] == [("revocation", "$14.00"), ("grant", "$20.00")]
    assert (shop.balance(), balance_sheet.read().spent.total()) == ("-$3.00", 17 * 10**9)
    assert statements.read(shop.owner.organisation.wallet_id, utc_today().replace(day=1)).closing_nanos == -3 * 10**9
