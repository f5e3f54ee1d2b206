"""A Stripe account's objects, and what can happen to them."""

import copy
import hashlib
import secrets
import time

from tests.support.stripe_stand_in.invoices import Invoices
from tests.support.stripe_stand_in.parameters import Refusal

# The first three behave as they do in Stripe's test mode.
GOOD_CARD = "4242424242424242"
DISPUTED_CARD = "4000000000000259"
DECLINED_LATER = "4000000000000341"  # it can be saved, but not charged
NEEDS_APPROVAL = "4000002760003184"
BANK_DEBIT = "bank"
TAX_PERCENT = 10


class Account(Invoices):
    def __init__(self, url):
        self.url = url
        self.objects = {}
        self.events = []  # not yet delivered
        self.asked = {}  # by an object's id, the parameters that made it

    def all(self, kind):
        return [each for each in self.objects.values() if each["object"] == kind]

    def get(self, identifier, param="id"):
        if identifier not in self.objects:
            raise Refusal(f"No such object: {identifier}", 404, code="resource_missing", param=param)
        return self.objects[identifier]

    def with_tax(self, cents):
        return cents + cents * TAX_PERCENT // 100

    # The API

    def retrieve(self, params, identifier):
        found = self.get(identifier)
        return found | {name: self.objects.get(found[name]) for name in params.get("expand", [])}

    def list(self, kind, params):
        found = [each for each in self.all(kind)[::-1] if each["created"] >= params.get("created", {}).get("gte", 0)]
        if "payment_intent" in params:
            found = [each for each in found if each["payment_intent"] == params["payment_intent"]]
        if "starting_after" in params:
            found = found[found.index(self.get(params["starting_after"])) + 1 :]
        # Pages of two, so that a caller that reads only the first is found out.
        return {"object": "list", "url": f"/v1/{kind}s", "data": found[:2], "has_more": len(found) > 2}

    def list_events(self, params):
        assert params["delivery_success"] is False
        span = range(params["created"]["gte"], params["created"]["lte"] + 1)
        found = [each for each in self.events if each["type"] in params["types"] and each["created"] in span]
        return {"object": "list", "url": "/v1/events", "data": found[::-1][: params["limit"]], "has_more": False}

    def add_endpoint(self, url, enabled_events):
        return self._make("webhook_endpoint", "we", {}, url=url, enabled_events=enabled_events, status="enabled")

    def create_customer(self, params):
        return self._make("customer", "cus", params, address=None, balance=0)

    def update_customer(self, params, identifier):
        self.get(identifier).update(params)
        return self.get(identifier)

    def create_portal(self, params):
        self.get(params["customer"], "customer")
        return self._make("billing_portal.session", "bps", params, url=f"{self.url}/portal")

    def create_session(self, params):
        customer = self.get(params["customer"], "customer")
        # It is a new account, which has Managed Payments on unless a Session turns it off.
        if params.get("managed_payments", {}).get("enabled", True):
            raise Refusal("Managed Payments needs a tax code on each product, and has no set-up mode.")
        taxed = params.get("automatic_tax", {}).get("enabled")
        if taxed and not (customer["address"] or params.get("customer_update", {}).get("address") == "auto"):
            raise Refusal("Automatic tax needs the customer's address.", code="customer_tax_location_invalid")
        total = None
        if params["mode"] == "payment":
            subtotal = sum(item["quantity"] * item["price_data"]["unit_amount"] for item in params["line_items"])
            total = _chargeable(self.with_tax(subtotal) if taxed else subtotal)
        fields = {
            "status": "open",
            "payment_intent": None,
            "setup_intent": None,
            "invoice": None,
            "payment_status": "unpaid",
        }
        session = self._make("checkout.session", "cs", params, amount_total=total, mode=params["mode"], **fields)
        session["url"] = f"{self.url}/pay/{session['id']}"
        return session

    def expire_session(self, params, identifier):
        if self.get(identifier)["status"] != "open":
            raise Refusal("Only an open Checkout Session can be expired.")
        self.expire(identifier)
        return self.get(identifier)

    def detach_method(self, params, identifier):
        if not self.get(identifier)["customer"]:
            raise Refusal("The PaymentMethod is not attached to a Customer.")
        self.get(identifier)["customer"] = None
        return self.get(identifier)

    def calculate_tax(self, params):
        if not self.get(params["customer"], "customer")["address"]:
            raise Refusal("The customer has no address.", code="customer_tax_location_invalid")
        total = self.with_tax(sum(item["amount"] for item in params["line_items"]))
        return self._make("tax.calculation", "taxcalc", params, amount_total=total)

    def create_intent(self, params):
        if self.get(params["payment_method"], "payment_method")["customer"] != params["customer"]:
            raise Refusal("The PaymentMethod does not belong to the Customer.", param="payment_method")
        return self._intent(params, _chargeable(params["amount"]), params["payment_method"])

    def confirm_intent(self, params, identifier):
        intent = self._intent_in(identifier, "requires_confirmation", "requires_payment_method")
        number = self.asked[intent["payment_method"]]["number"]
        if number == NEEDS_APPROVAL:
            intent["status"] = "requires_action"
            self._emit("payment_intent.requires_action", intent)
        elif number == DECLINED_LATER:
            self._fail(intent, "Your card was declined.")
            raise Refusal("Your card was declined.", 402, "card_error", code="card_declined")
        else:
            self._succeed(intent)
        return intent

    def cancel_intent(self, params, identifier):
        intent = self._intent_in(identifier, "requires_confirmation", "requires_payment_method", "requires_action")
        intent["status"] = "canceled"
        return intent

    def create_refund(self, params):
        intent = self._intent_in(params["payment_intent"], "succeeded")
        charge = self.get(intent["latest_charge"])
        left = intent["amount"] - charge["amount_refunded"]
        if (cents := params.get("amount", left)) > left:
            raise Refusal("The refund is greater than what is left.", param="amount")
        charge["amount_refunded"] += cents
        refund = self._make("refund", "re", params, amount=cents, status="succeeded", payment_intent=intent["id"])
        self._emit("refund.created", refund)
        self._emit("charge.refunded", charge)
        return refund

    def update_dispute(self, params, identifier):
        won = params["evidence"]["uncategorized_text"] == "winning_evidence"
        return self.move_dispute(self.get(identifier), "won" if won else "lost")

    # What buyers and banks do

    def pay(self, session_id, number=GOOD_CARD):
        """Finish Checkout. Returns where the browser is sent."""
        session, params = self.get(session_id), self.asked[session_id]
        assert session["status"] == "open"
        session["status"] = "complete"
        if params.get("customer_update", {}).get("address") == "auto":
            self.get(params["customer"])["address"] = {"country": "US"}
        saved_to = params["customer"] if session["mode"] == "setup" else None
        card = {"brand": "visa", "last4": number[-4:], "fingerprint": hashlib.sha256(number.encode()).hexdigest()[:16]}
        method = self._make("payment_method", "pm", {"number": number}, card=card, customer=saved_to)
        if saved_to:
            setup = self._make("setup_intent", "seti", {}, status="succeeded", payment_method=method["id"])
            session["setup_intent"] = setup["id"]
        else:
            intent = self._intent(params.get("payment_intent_data", {}), session["amount_total"], method["id"])
            session["payment_intent"], intent["status"] = intent["id"], "processing"
            if number != BANK_DEBIT:
                session["payment_status"] = "paid"
                self._succeed(intent)
                if params["invoice_creation"]["enabled"]:
                    session["invoice"] = self._make("invoice", "in", {}, hosted_invoice_url=f"{self.url}/invoice")["id"]
            if number == DISPUTED_CARD:
                self.dispute(intent["id"])
        self._emit("checkout.session.completed", session)
        return params["success_url"]

    def settle_debit(self, session_id, *, paid):
        session = self.get(session_id)
        intent = self.get(session["payment_intent"])
        if paid:
            session["payment_status"] = "paid"
            self._succeed(intent)
        else:
            self._fail(intent, "The account has insufficient funds.")
        self._emit(f"checkout.session.async_payment_{'succeeded' if paid else 'failed'}", session)

    def expire(self, session_id):
        self.get(session_id)["status"] = "expired"
        self._emit("checkout.session.expired", self.get(session_id))

    def fail_refund(self, refund):
        refund["status"] = "failed"
        self.get(self.get(refund["payment_intent"])["latest_charge"])["amount_refunded"] -= refund["amount"]
        self._emit("refund.failed", refund)

    def dispute(self, intent_id, status="needs_response"):
        fields = {"amount": self.get(intent_id)["amount"], "payment_intent": intent_id, "balance_transactions": []}
        dispute = self._make("dispute", "dp", {}, status=status, **fields)
        self._emit("charge.dispute.created", dispute)
        return self.move_dispute(dispute, status)

    def move_dispute(self, dispute, status):
        dispute["status"] = status
        if status in ("needs_response", "won"):
            sign, event = (1, "reinstated") if status == "won" else (-1, "withdrawn")
            dispute["balance_transactions"].append({"amount": sign * dispute["amount"]})
            self._emit(f"charge.dispute.funds_{event}", dispute)
        if status in ("won", "lost", "warning_closed", "prevented"):
            self._emit("charge.dispute.closed", dispute)
        return dispute

    def _intent(self, params, cents, method):
        fields = {"amount_received": 0, "latest_charge": None, "last_payment_error": None, "payment_method": method}
        return self._make("payment_intent", "pi", params, amount=cents, status="requires_confirmation", **fields)

    def _intent_in(self, identifier, *statuses):
        intent = self.get(identifier)
        if intent["status"] not in statuses:
            raise Refusal(f"The PaymentIntent is {intent['status']}.", code="payment_intent_unexpected_state")
        return intent

    def _succeed(self, intent):
        fields = {"payment_intent": intent["id"], "amount_refunded": 0, "receipt_url": f"{self.url}/receipt"}
        charge = self._make("charge", "ch", {"metadata": intent["metadata"]}, **fields)
        intent.update(status="succeeded", amount_received=intent["amount"], latest_charge=charge["id"])
        self._emit("payment_intent.succeeded", intent)

    def _fail(self, intent, message):
        intent.update(status="requires_payment_method", last_payment_error={"message": message})
        self._emit("payment_intent.payment_failed", intent)

    def _make(self, kind, prefix, params, **fields):
        identifier = f"{prefix}_{secrets.token_hex(8)}"
        made = {"id": identifier, "object": kind, "created": int(time.time()), "metadata": params.get("metadata", {})}
        self.objects[identifier], self.asked[identifier] = made | fields, params
        return self.objects[identifier]

    def _emit(self, kind, about):
        event = {"id": f"evt_{secrets.token_hex(8)}", "object": "event", "type": kind, "livemode": False}
        self.events.append(event | {"created": int(time.time()), "data": {"object": copy.deepcopy(about)}})


def _chargeable(cents):
    if not 50 <= cents <= 99_999_999:
        raise Refusal("The amount is out of range.", param="amount")
    return cents
