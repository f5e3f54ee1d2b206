"""A Stripe account's invoices: drafts, finalising, and the ways that one is paid."""

import time

from tests.support.stripe_stand_in.parameters import Refusal

DAY_SECONDS = 24 * 3600


class Invoices:
    """A part of `Account`."""

    def create_invoice(self, params):
        self.get(params["customer"], "customer")
        if params["collection_method"] != "send_invoice":
            raise Refusal("days_until_due is only for invoices that are sent.", param="days_until_due")
        if not self.asked[params["customer"]].get("email"):
            raise Refusal("The customer needs an email address to be sent an invoice.", param="customer")
        amounts = dict.fromkeys(["subtotal", "total", "amount_due", "amount_paid", "amount_overpaid"], 0)
        due_date = int(time.time()) + params["days_until_due"] * DAY_SECONDS
        fields = {"status": "draft", "hosted_invoice_url": None, "customer": params["customer"], "due_date": due_date}
        return self._make("invoice", "in", params, lines={"object": "list", "data": []}, **amounts, **fields)

    def create_invoice_item(self, params):
        invoice = self._invoice_in(params["invoice"], "draft")
        item = self._make("invoiceitem", "ii", params, amount=params["amount"], description=params["description"])
        invoice["lines"]["data"].append(item)
        invoice["subtotal"] = invoice["total"] = invoice["subtotal"] + item["amount"]
        return item

    def update_invoice(self, params, identifier):
        self._invoice_in(identifier, "draft").update(params)
        return self.get(identifier)

    def finalize_invoice(self, params, identifier):
        invoice = self._invoice_in(identifier, "draft")
        customer = self.get(invoice["customer"])
        if self.asked[identifier]["automatic_tax"]["enabled"]:
            if not customer["address"]:
                raise Refusal("Automatic tax needs the customer's address.", code="customer_tax_location_invalid")
            if not all(self.asked[item["id"]].get("tax_behavior") for item in invoice["lines"]["data"]):
                raise Refusal("Automatic tax needs each item's tax_behavior.")
            invoice["total"] = self.with_tax(invoice["subtotal"])
        from_balance = min(invoice["total"], -customer["balance"])
        customer["balance"] += from_balance
        invoice.update(status="open", amount_due=invoice["total"] - from_balance)
        invoice["hosted_invoice_url"] = f"{self.url}/pay/{identifier}"
        if not invoice["amount_due"]:
            self._close(invoice, "paid")
        return invoice

    def pay_out_of_band(self, params, identifier):
        assert params == {"paid_out_of_band": True}
        return self._close(self._invoice_in(identifier, "open", "uncollectible"), "paid")

    def void_invoice(self, params, identifier):
        if self.get(identifier)["amount_paid"]:
            raise Refusal("An invoice that has a payment cannot be voided.")
        return self._close(self._invoice_in(identifier, "open", "uncollectible"), "void")

    def list_invoice_payments(self, params):
        found = [each for each in self.all("invoice_payment") if each["invoice"] == params["invoice"]]
        return {"object": "list", "url": "/v1/invoice_payments", "data": found, "has_more": False}

    def adjust_balance(self, params, customer):
        self.get(customer)["balance"] += params["amount"]
        return self._make("customer_balance_transaction", "cbtxn", params, description=params["description"])

    def list_adjustments(self, params, customer):
        return self.list("customer_balance_transaction", params)

    def pay_invoice(self, identifier, cents=None, method="card"):
        """As a customer does. What is paid beyond the amount due goes to their balance. Returns the PaymentIntent."""
        invoice = self._invoice_in(identifier, "open", "uncollectible")
        assert method in self.asked[identifier]["payment_settings"]["payment_method_types"]
        cents = cents or invoice["amount_due"] - invoice["amount_paid"]
        self._succeed(intent := self._intent({}, cents, None))
        payment = {"type": "payment_intent", "payment_intent": intent["id"]}
        self._make(
            "invoice_payment", "inpay", {}, invoice=identifier, status="paid", amount_paid=cents, payment=payment
        )
        invoice["amount_paid"] += cents
        if invoice["amount_paid"] >= invoice["amount_due"]:
            invoice["amount_overpaid"] = invoice["amount_paid"] - invoice["amount_due"]
            self.get(invoice["customer"])["balance"] -= invoice["amount_overpaid"]
            self._close(invoice, "paid")
        return intent

    def _invoice_in(self, identifier, *statuses):
        invoice = self.get(identifier)
        if invoice["status"] not in statuses:
            raise Refusal(f"The invoice is {invoice['status']}.")
        return invoice

    def _close(self, invoice, status):
        invoice["status"] = status
        self._emit({"paid": "invoice.paid", "void": "invoice.voided"}[status], invoice)
        return invoice
