"""A strict local Stripe for the real SDK to talk to."""

import hashlib
import hmac
import json
import re
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl

import stripe
from stripe import params

from tests.support.stripe_stand_in import parameters
from tests.support.stripe_stand_in.account import Account
from tests.support.stripe_stand_in.parameters import Refusal

SECRET_KEY = "sk_test_standin"
WEBHOOK_SECRET = "whsec_standin"
READS_A_TRANSACTION, LEAST_READS_A_MONTH = 500, 10_000
PAY_PAGE = """<!DOCTYPE html><title>Checkout</title><link rel="icon" href="data:,">
<form method="post"><label>Card number <input name="number"></label><button>Pay</button></form>"""

PAID_PAGE = """<!DOCTYPE html><title>Invoice</title><link rel="icon" href="data:,"><h1>Invoice paid</h1>"""


def signature(body, secret=WEBHOOK_SECRET, age_seconds=0):
    at = int(time.time()) - age_seconds
    return f"t={at},v1={hmac.new(secret.encode(), b'%d.%b' % (at, body), hashlib.sha256).hexdigest()}"


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.account = Account(self.url)
        self.key = SECRET_KEY
        self.unreadable = set()  # the kinds of object that the key may not read, as in "refund"
        self.reads = 0  # a test never outlasts the month that these count for
        self.down = False
        self.lose_answers_to = None  # the end of a path: the work is done, and the caller told of an error
        self.before_answering = lambda path: None  # runs when the answer is already fixed
        self.remembered = {}  # by idempotency key
        self.malformed = []  # calls that did not fit Stripe's description
        self.lock = threading.Lock()
        self._routes = _routes(self.account)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def variables(self):
        return {
            "DRAFTLINE_STRIPE_SECRET_KEY": SECRET_KEY,
            "DRAFTLINE_STRIPE_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "DRAFTLINE_STRIPE_API_URL": self.url,
        }

    def answer(self, method, path, form, headers):
        if self.down:
            return _error(Refusal("Down.", 503, "api_error"))
        if headers["authorization"] != f"Bearer {self.key}":
            return _error(Refusal("Invalid API key.", 401))
        if method == "GET" and (refusal := self._refusal_to_read(path, form)):
            return _error(refusal)
        key = headers["idempotency-key"] if method == "POST" else None
        with self.lock:
            request, answer = self.remembered.get(key) or ((path, form), self._run(method, path, form, headers))
            if key:
                self.remembered[key] = request, answer
        if request != (path, form):
            self.malformed.append(f"{key} was used for two different requests")
            return _error(Refusal("That key was used with other parameters.", 400, "idempotency_error"))
        self.before_answering(path)
        if self.lose_answers_to and path.endswith(self.lose_answers_to):
            return _error(Refusal("Gateway timeout.", 504, "api_error"))
        return answer

    def _refusal_to_read(self, path, query):
        kind = re.match(r"/v1/(checkout/session|\w+)s\b", path)[1].replace("/", ".")
        expanded = {value.removeprefix("latest_") for name, value in parse_qsl(query) if name.startswith("expand")}
        if forbidden := self.unreadable & {kind, *expanded}:
            return Refusal(f"The key does not have the permissions to read: {forbidden}", 403)
        with self.lock:
            self.reads += 1
            if self.reads > max(LEAST_READS_A_MONTH, READS_A_TRANSACTION * len(self.account.all("charge"))):
                return Refusal("The account has used its allowance of reads.", 429, code="rate_limit")
        return None

    def _run(self, method, path, form, headers):
        try:
            if headers["stripe-version"] != stripe.api_version:
                raise Refusal("`stripe.params` describes another version of the API.")
            for route, shape, act in self._routes:
                if found := re.fullmatch(route.replace("ID", r"(\w+)"), f"{method} {path}"):
                    act = partial(act, parameters.read(form, shape), *found.groups())
                    break
            else:
                raise Refusal(f"Unrecognized request URL ({method}: {path}).", 404)
        except Refusal as refusal:
            self.malformed.append(str(refusal))
            return _error(refusal)
        try:
            return 200, json.dumps(act())
        except Refusal as refusal:
            return _error(refusal)


def _routes(account):
    return [
        ("POST /v1/customers", params.CustomerCreateParams, account.create_customer),
        ("POST /v1/customers/ID", params.CustomerUpdateParams, account.update_customer),
        ("POST /v1/billing_portal/sessions", params.billing_portal.SessionCreateParams, account.create_portal),
        ("POST /v1/checkout/sessions", params.checkout.SessionCreateParams, account.create_session),
        ("GET /v1/checkout/sessions/ID", params.checkout.SessionRetrieveParams, account.retrieve),
        ("GET /v1/checkout/sessions", params.checkout.SessionListParams, partial(account.list, "checkout.session")),
        ("POST /v1/checkout/sessions/ID/expire", params.checkout.SessionExpireParams, account.expire_session),
        ("GET /v1/payment_intents", params.PaymentIntentListParams, partial(account.list, "payment_intent")),
        ("GET /v1/charges", params.ChargeListParams, partial(account.list, "charge")),
        ("GET /v1/invoices", params.InvoiceListParams, partial(account.list, "invoice")),
        (
            "POST /v1/customers/ID/balance_transactions",
            params.CustomerBalanceTransactionCreateParams,
            account.adjust_balance,
        ),
        (
            "GET /v1/customers/ID/balance_transactions",
            params.CustomerBalanceTransactionListParams,
            account.list_adjustments,
        ),
        ("POST /v1/invoices", params.InvoiceCreateParams, account.create_invoice),
        ("GET /v1/invoices/ID", params.InvoiceRetrieveParams, account.retrieve),
        ("POST /v1/invoices/ID", params.InvoiceUpdateParams, account.update_invoice),
        ("POST /v1/invoiceitems", params.InvoiceItemCreateParams, account.create_invoice_item),
        ("POST /v1/invoices/ID/finalize", params.InvoiceFinalizeInvoiceParams, account.finalize_invoice),
        ("POST /v1/invoices/ID/pay", params.InvoicePayParams, account.pay_out_of_band),
        ("POST /v1/invoices/ID/void", params.InvoiceVoidInvoiceParams, account.void_invoice),
        ("GET /v1/invoice_payments", params.InvoicePaymentListParams, account.list_invoice_payments),
        ("GET /v1/setup_intents", params.SetupIntentListParams, partial(account.list, "setup_intent")),
        ("GET /v1/payment_methods", params.PaymentMethodListParams, partial(account.list, "payment_method")),
        ("POST /v1/payment_methods/ID/detach", params.PaymentMethodDetachParams, account.detach_method),
        ("GET /v1/webhook_endpoints", params.WebhookEndpointListParams, partial(account.list, "webhook_endpoint")),
        ("GET /v1/events", params.EventListParams, account.list_events),
        ("POST /v1/tax/calculations", params.tax.CalculationCreateParams, account.calculate_tax),
        ("POST /v1/payment_intents", params.PaymentIntentCreateParams, account.create_intent),
        ("GET /v1/payment_intents/ID", params.PaymentIntentRetrieveParams, account.retrieve),
        ("POST /v1/payment_intents/ID/confirm", params.PaymentIntentConfirmParams, account.confirm_intent),
        ("POST /v1/payment_intents/ID/cancel", params.PaymentIntentCancelParams, account.cancel_intent),
        ("GET /v1/setup_intents/ID", params.SetupIntentRetrieveParams, account.retrieve),
        ("GET /v1/payment_methods/ID", params.PaymentMethodRetrieveParams, account.retrieve),
        ("POST /v1/refunds", params.RefundCreateParams, account.create_refund),
        ("GET /v1/refunds", params.RefundListParams, partial(account.list, "refund")),
        ("GET /v1/disputes", params.DisputeListParams, partial(account.list, "dispute")),
        ("POST /v1/disputes/ID", params.DisputeUpdateParams, account.update_dispute),
    ]


def _error(refusal):
    return refusal.status, json.dumps({"error": refusal.error})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path.startswith("/pay/"):
            self._send(200, PAY_PAGE, {"content-type": "text/html"})
        else:
            self._send(*self.server.answer("GET", path, query, self.headers))

    def do_POST(self):
        form = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        if self.path.startswith("/pay/in_"):
            with self.server.lock:
                self.server.account.pay_invoice(self.path.removeprefix("/pay/"))
            self._send(200, PAID_PAGE, {"content-type": "text/html"})
        elif self.path.startswith("/pay/"):
            with self.server.lock:
                back = self.server.account.pay(self.path.removeprefix("/pay/"), parse_qs(form)["number"][0])
            self._send(303, "", {"location": back})
        else:
            self._send(*self.server.answer("POST", self.path, form, self.headers))

    def _send(self, status, body, headers=None):
        self.send_response(status)
        # The SDK would sleep before a retry. The tests make their own.
        for name, value in (headers or {"content-type": "application/json", "stripe-should-retry": "false"}).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
