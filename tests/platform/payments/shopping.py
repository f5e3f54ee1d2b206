"""What an owner does on the pages, and how Stripe's news reaches us."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db import connection
from django.test import Client
from django.utils import timezone

from draftline.credit import alerts
from draftline.outbox.models import Notice
from draftline_billing.models import LedgerEntry
from draftline_billing.money import format_usd
from draftline_billing.payments import charging, sweep
from draftline_billing.payments.models import AutoTopUp, Payment
from tests.support.stripe_stand_in.account import GOOD_CARD
from tests.support.stripe_stand_in.server import signature
from tests.web.reading import element


def post_event(body, header=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"stripe-signature": signature(body) if header is None else header}
    return Client().post("/api/v1/stripe/webhook", body, "application/json", headers=headers)


def session_of(response):
    return element(response, "to-stripe")["href"].rpartition("/")[2]


def at_once(*acts):
    start = threading.Barrier(len(acts))

    def run(act):
        start.wait()
        try:
            return act()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(acts)) as pool:
        return list(pool.map(run, acts))


class Shop:
    def __init__(self, owner, stand_in):
        self.owner, self.browser, self.stand_in, self.stripe = owner, owner.browser, stand_in, stand_in.account
        self.delivery = "twice"
        self._held_back = []
        self._ahead = timedelta()

    def ask_to_buy(self, amount="20", once=None):
        return self.browser.post("/credits/buy/", {"amount": amount, "once": once or uuid.uuid4()})

    def buy(self, amount="20", card=GOOD_CARD):
        """Pay, and close the tab. Returns the session at Stripe."""
        session_id = session_of(self.ask_to_buy(amount))
        self.stripe.pay(session_id, card)
        return self.stripe.get(session_id)

    def agree(self, **terms):
        form = {"threshold": "5", "amount": "10", "monthly_ceiling": "100", "consent": "on", "once": uuid.uuid4()}
        return self.browser.post("/credits/auto-top-up/", form | terms)

    def set_up_auto_top_up(self, card=GOOD_CARD, **terms):
        self.stripe.pay(session_of(self.agree(**terms)), card)
        self.hear()

    def refund(self, session, cents):
        return self.stripe.create_refund({"payment_intent": session["payment_intent"], "amount": cents})

    def spend(self, dollars):
        self.owner.spend(prompt_tokens=dollars * 10**6, completion_tokens=0)

    def hear(self):
        """Let the news arrive, by webhooks alone or by the sweep alone."""
        if self.delivery == "never":
            return self.sweep(timedelta(hours=7))
        events, self.stripe.events = self.stripe.events, []
        if self.delivery == "twice":
            events *= 2
        else:  # the newest first; and the oldest is held back until after the next news
            late, self._held_back = self._held_back, events[:1] if len(events) > 1 else []
            events = events[len(self._held_back) :][::-1] + late
        for event in events:
            assert post_event(event).status_code == 200
        return None

    def sweep(self, later=timedelta(minutes=2)):
        self._ahead += later
        sweep.find_reversals(timezone.now() + self._ahead)
        sweep.check_what_is_due(timezone.now() + self._ahead)

    def tick(self):
        charging.top_up_due_wallets()
        alerts.payment_news()

    def balance(self):
        return format_usd(self.owner.balance().balance_nanos)

    def ledger(self):
        return [(entry.kind, format_usd(entry.amount_nanos)) for entry in LedgerEntry.objects.order_by("pk")]

    def statuses(self):
        return list(Payment.objects.order_by("pk").values_list("status", flat=True))

    def state(self):
        return AutoTopUp.objects.get().state

    def mail(self):
        self.tick()
        return list(Notice.objects.filter(key__startswith="payments:").order_by("pk").values_list("subject", flat=True))
