"""Rent and invoices for the fault run. Hours and months keep ending while it lasts, and customers pay."""

import itertools
import threading
from contextlib import suppress

import psycopg

from tests.support.waiting import wait_until

DEBTORS = 40
OWED_NANOS, OWED_CENTS = 12_345_678_000, 1235
_DEBTORS = f"""
from draftline.accounts import organisations
from draftline.fleet import lookups
from draftline.fleet.pools import pools
from draftline_billing.models import Wallet
from draftline.accounts.models import User
from draftline.keys import api_keys
from tests.support.contracts import give_line
from tests.support.past import on_day
from tests.support.people import Person
for n in range({DEBTORS}):
    user = User.objects.create_user(f"debtor{{n}}@example.com")
    organisation = organisations.of_user(user)
    debtor = Person(user, organisation, *api_keys.create(organisation, "Key", user), None, None)
    with on_day(9):
        give_line(debtor, "500")
        debtor.spend(prompt_tokens={OWED_NANOS // 1000}, completion_tokens=0)
Wallet.objects.filter(debt_nanos={OWED_NANOS}).update(is_invoiced=False)
pools.change(lookups.find_pool("wide"), None, dedicated_to=organisations.find(RENTER), rent_nanos=2_500_000_000)
"""
_ONE_MORE_MONTH = """UPDATE billing_wallet SET is_invoiced = TRUE
    WHERE id = (SELECT min(id) FROM billing_wallet WHERE credit_line_nanos > 0 AND NOT is_invoiced)"""
_ONE_MORE_HOUR = """INSERT INTO fleet_rentedhour
    (organisation_id, pool, starts_at, price_nanos, gpu_ms, slot_ms, busy_slot_ms, cost_nanos)
    SELECT dedicated_to_id, name, now() - interval '1 hour', rent_nanos, 123456, 0, 0, 0
    FROM fleet_pool WHERE name = 'wide'"""
_UNCHARGED = "SELECT id FROM fleet_rentedhour WHERE charged_at IS NULL AND gpu_ms = 123456"
_JOBS = """
from datetime import timedelta
from django.utils import timezone
from draftline.fleet.rent import hours
from draftline.invoices import monthly
from draftline_billing.payments import sweep
hours.charge_due()
monthly.sweep()
sweep.check_what_is_due(timezone.now() + timedelta(days=DAYS))
"""


class MonthEnds:
    def __init__(self, cluster, stripe, renter, seconds):
        """Each debtor owes for last month, which the jobs learn of one debtor at a time over about `seconds`."""
        self._cluster, self._stripe, self._stopping = cluster, stripe, threading.Event()
        cluster.arrange(_DEBTORS.replace("RENTER", repr(renter)))
        self._thread = threading.Thread(target=self._pass_time, args=[max(2, seconds // DEBTORS)], daemon=True)
        self._thread.start()

    def close(self):
        self._stopping.set()
        self._thread.join()

    def finish(self):
        """Run the jobs again beside the real ones, and return the figures and what is wrong."""
        sql = self._cluster.sql
        both = "SELECT 1 FROM payments_invoice, billing_ledgerentry WHERE kind = 'rent' LIMIT 1"
        wait_until(lambda: self._cluster.wait() or sql(both), "the jobs to charge rent and make an invoice", 120)
        self.close()
        [(by_the_jobs,)] = sql("SELECT count(*) FROM payments_invoice")
        [(hours,)] = sql("SELECT count(*) FROM billing_ledgerentry WHERE kind = 'rent'")
        sql("UPDATE billing_wallet SET is_invoiced = TRUE WHERE credit_line_nanos > 0")
        for days in (1, 2, 3):
            self._cluster.python(_JOBS.replace("DAYS", str(days)))
            self._pay()
        sent = [each["total"] for each in self._stripe.account.all("invoice") if each["status"] != "draft"]
        found = {
            "invoices at Stripe": (sent, [OWED_CENTS] * DEBTORS),
            "invoices and balances": (
                sql("""SELECT status, paid_nanos, balance_nanos FROM payments_invoice
                    JOIN billing_wallet AS wallet ON wallet.id = wallet_id"""),
                [("paid", OWED_CENTS * 10**7, 0)] * DEBTORS,
            ),
            "hours that were never charged": (sql(_UNCHARGED), []),
            "malformed calls to Stripe": (self._stripe.malformed, []),
        }
        figures = {"invoices_made_by_the_jobs": by_the_jobs, "hours_of_rent_charged_by_the_jobs": hours}
        return figures, [f"the {name} are {got}" for name, (got, wanted) in found.items() if got != wanted]

    def _pass_time(self, seconds_a_month):
        for tick in itertools.count(1):
            if self._stopping.wait(1):
                return
            with suppress(psycopg.Error):
                self._cluster.sql(_ONE_MORE_HOUR)
                if tick % seconds_a_month == 0:
                    self._cluster.sql(_ONE_MORE_MONTH)
            self._pay()

    def _pay(self):
        with self._stripe.lock:
            for invoice in self._stripe.account.all("invoice"):
                if invoice["status"] == "open":
                    self._stripe.account.pay_invoice(invoice["id"])
