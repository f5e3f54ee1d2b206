"""The life of a buyer, for `against_stripe.py` to run against Stripe's test mode. The sweep alone brings the news."""

import time
import uuid

from django.utils import timezone

from draftline.accounts import organisations
from draftline.accounts.models import User
from draftline.credit import alerts
from draftline.outbox.models import Notice
from draftline.payments import buying
from draftline.usage import audit
from draftline_billing.ledger import wallets
from draftline_billing.money import NANOS_PER_CENT, format_usd, parse_usd
from draftline_billing.payments import auto_top_up, charging, stripe_api, sweep
from draftline_billing.payments.models import Bookmark, CardSetup, Payment
from tests.support.stripe_stand_in.account import DECLINED_LATER, DISPUTED_CARD, GOOD_CARD

PATIENCE_SECONDS = 900  # a person has to pay, and Stripe takes minutes to close a test dispute


class Story:
    def __init__(self, pause_seconds):
        user = User.objects.create_user("buyer@example.com")
        # Nothing is served, so Checkout returns to a page that says nothing.
        self.buyer = buying.Buyer(user, organisations.of_user(user), "https://example.com")
        self.wallet_id = self.buyer.organisation.wallet_id
        self.pause_seconds = pause_seconds

    def tell(self):
        payment = self.buy("20", GOOD_CARD)
        self.wait("the top-up is credited", lambda: self.balance() == "$20.00")
        payment.refresh_from_db()
        half = payment.paid_nanos // NANOS_PER_CENT // 2
        with stripe_api.calling() as stripe:
            stripe.v1.refunds.create({"payment_intent": payment.intent_id, "amount": half})
            self.wait("a partial refund takes credit back", lambda: self.balance() != "$20.00")
            stripe.v1.refunds.create({"payment_intent": payment.intent_id})
            self.wait("a full refund takes the rest", lambda: self.balance() == "$0.00")
        print(f"The customer portal is at {buying.portal_url(self.buyer)}")

        terms = {"threshold_nanos": "5", "amount_nanos": "10", "monthly_ceiling_nanos": "100"}
        buying.turn_on_auto_top_up(self.buyer, **{name: parse_usd(usd) for name, usd in terms.items()})
        self.ask(buying.save_card(self.buyer, once=uuid.uuid4()), DECLINED_LATER)
        self.wait("a decline pauses auto top-up, with mail", lambda: self.state() == "paused" and self.is_mailed())
        self.ask(buying.save_card(self.buyer, once=uuid.uuid4()), GOOD_CARD)
        self.wait("auto top-up charges the new card", lambda: self.balance() == "$10.00")

        payment = self.buy("30", DISPUTED_CARD)
        self.wait("a dispute takes its credit", lambda: self.state() == "stopped" and self.balance() == "$10.00")
        payment.refresh_from_db()
        with stripe_api.calling() as stripe:
            [dispute] = stripe.v1.disputes.list({"payment_intent": payment.intent_id}).data
            stripe.v1.disputes.update(dispute.id, {"evidence": {"uncategorized_text": "winning_evidence"}})
        self.wait("winning the dispute gives it back", lambda: self.balance() == "$40.00")

    def buy(self, usd, card):
        payment = buying.buy(self.buyer, parse_usd(usd), once=uuid.uuid4())
        self.ask(payment, card)
        return payment

    def ask(self, order, card):
        print(f"Use card {card} at {order.checkout_url}", flush=True)

    def wait(self, what, is_so):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_so():
            if time.monotonic() > deadline:
                raise SystemExit(f"FAILED: {what}. The balance is {self.balance()}.")
            time.sleep(self.pause_seconds)
            charging.top_up_due_wallets()
            alerts.payment_news()
            Bookmark.objects.update(check_at=None)  # nothing waits for its turn
            sweep.find_reversals()
            for orders in (Payment.objects, CardSetup.objects):
                orders.exclude(check_at=None).update(check_at=timezone.now())
            sweep.check_what_is_due()
        if faults := audit.check_books().faults:
            raise SystemExit(f"FAILED: the books do not balance: {faults}")
        print(f"ok: {what}", flush=True)

    def balance(self):
        return format_usd(wallets.read(self.wallet_id).balance_nanos)

    def state(self):
        return auto_top_up.of_wallet(self.wallet_id).state

    def is_mailed(self):
        return Notice.objects.filter(subject="Auto top-up is paused").exists()
