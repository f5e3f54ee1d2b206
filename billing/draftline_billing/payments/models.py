"""The tables of payments: customers, what was asked of Stripe, auto top-up, invoices and webhooks' events."""

import uuid
from typing import NamedTuple

from django.db import models
from django.db.models import Q
from django.utils import timezone

from draftline_billing.models import Grant, Wallet
from draftline_billing.money import NANOS_PER_CENT

CLOSED_DISPUTES = ("won", "lost", "prevented", "warning_closed")


class Customer(models.Model):
    """A wallet as Stripe knows it. Its row lock guards the rows below, and is taken before the wallet's."""

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="customers")
    livemode = models.BooleanField()  # nothing made with a test key exists for a live one
    reference = models.UUIDField(default=uuid.uuid4)
    stripe_id = models.CharField(max_length=255, blank=True)
    name = models.CharField(max_length=100)
    person = models.BigIntegerField(null=True, blank=True, db_index=True)  # the id of the user who gets its receipts
    email = models.EmailField()  # theirs
    email_has_changed = models.BooleanField(
        default=False, db_default=False
    )  # or its name, and Stripe is yet to be told

    class Meta:
        constraints = [models.UniqueConstraint(fields=["wallet", "livemode"], name="one_customer_a_wallet")]

    def __str__(self) -> str:
        return self.stripe_id or f"customer {self.pk}"


class Order(models.Model):
    """Something asked of Stripe. The row is committed before Stripe hears of it."""

    customer = models.ForeignKey(Customer, models.PROTECT, related_name="%(class)ss")
    # Its name in Stripe's metadata and idempotency keys. Being random, it is no other installation's.
    reference = models.UUIDField(default=uuid.uuid4, unique=True)
    once = models.CharField(max_length=64, blank=True)  # names the request for it, so that a repeat finds this row
    session_id = models.CharField(max_length=255, blank=True)
    checkout_url = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    check_at = models.DateTimeField(null=True, blank=True, db_index=True)  # when the sweep next asks Stripe

    class Meta:
        abstract = True


class Payment(Order):
    """A purchase of credit, through Checkout, by auto top-up or by paying an invoice."""

    class Kind(models.TextChoices):
        CHECKOUT = "checkout"
        AUTO = "auto", "Auto top-up"
        INVOICE = "invoice"

    class Status(models.TextChoices):
        OPEN = "open", "Not paid yet"
        PROCESSING = "processing"  # a bank debit can take days
        PAID = "paid"
        FAILED = "failed"
        ABANDONED = "abandoned"

    IN_FLIGHT = (Status.OPEN, Status.PROCESSING)

    kind = models.CharField(max_length=16, choices=Kind)
    status = models.CharField(max_length=16, choices=Status, default=Status.OPEN)
    credit_nanos = models.PositiveBigIntegerField()  # whole cents, before tax
    card_id = models.CharField(max_length=255, blank=True)  # of an auto top-up
    intent_id = models.CharField(max_length=255, blank=True, db_index=True)
    grant = models.OneToOneField(Grant, models.PROTECT, null=True, blank=True, related_name="payment")
    # Money as Stripe moved it, tax included. The grant has the same in credit.
    paid_nanos = models.PositiveBigIntegerField(default=0)
    refunded_nanos = models.PositiveBigIntegerField(default=0)
    disputed_nanos = models.PositiveBigIntegerField(default=0)
    dispute_status = models.CharField(max_length=40, blank=True)  # in Stripe's words
    failure = models.CharField(max_length=300, blank=True)
    receipt_url = models.TextField(blank=True)
    fetches_applied = models.PositiveIntegerField(default=0)
    changed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["customer", "once"], condition=~Q(once=""), name="payment_asked_once"),
            models.UniqueConstraint(fields=["intent_id"], condition=~Q(intent_id=""), name="one_payment_an_intent"),
            models.UniqueConstraint(
                fields=["customer"],
                condition=Q(kind="auto", status__in=["open", "processing"]),
                name="one_auto_top_up_in_flight",
            ),
        ]

    def __str__(self) -> str:
        return f"payment {self.pk}"

    @property
    def credit_cents(self) -> int:
        return self.credit_nanos // NANOS_PER_CENT

    def credit_for(self, money_nanos: int) -> int:
        """The credit that a part of the payment stands for: in proportion, as only the payment includes tax."""
        return self.credit_nanos * money_nanos // self.paid_nanos


class CardSetup(Order):
    """A visit to Checkout that saves a card and charges nothing."""

    person = models.BigIntegerField(null=True, blank=True)  # the id of the user whose card it is
    saved = models.BooleanField(default=False)
    # Its card is never used again, and the sweep removes it at Stripe.
    is_forgotten = models.BooleanField(default=False, db_default=False)
    is_for_promo = models.BooleanField(default=False, db_default=False)  # so auto top-up may not charge its card
    fingerprint = models.CharField(max_length=100, blank=True, default="", db_default="")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["customer", "once"], name="card_setup_asked_once")]

    def __str__(self) -> str:
        return f"card set-up {self.pk}"


class AutoTopUp(models.Model):
    """The terms on which a saved card is charged when the balance falls below a threshold."""

    class State(models.TextChoices):
        OFF = "off"
        NEEDS_CARD = "needs_card", "Waiting for a card"
        ON = "on"
        PAUSED = "paused"  # it keeps its card
        STOPPED = "stopped"  # by a dispute; the card is forgotten

    customer = models.OneToOneField(Customer, models.PROTECT, related_name="auto_top_up")
    state = models.CharField(max_length=16, choices=State, default=State.OFF, db_index=True)
    reason = models.CharField(max_length=400, blank=True)  # why it is paused or stopped
    threshold_nanos = models.PositiveBigIntegerField()
    amount_nanos = models.PositiveBigIntegerField()
    monthly_ceiling_nanos = models.PositiveBigIntegerField()
    at_ceiling_until = models.DateTimeField(null=True, blank=True)
    consented_at = models.DateTimeField()
    card_setup = models.ForeignKey(CardSetup, models.PROTECT, null=True, blank=True, related_name="+")
    card_id = models.CharField(max_length=255, blank=True)
    card = models.CharField(max_length=60, blank=True)  # "Visa ending in 4242"

    @property
    def is_at_ceiling(self) -> bool:
        return self.at_ceiling_until is not None and self.at_ceiling_until > timezone.now()


class InvoiceLine(NamedTuple):
    description: str
    nanos: int


class Invoice(models.Model):
    """What a wallet owed at the end of a month and had not yet been asked for. The wallet's lock guards it."""

    class Status(models.TextChoices):
        DRAFT = "draft", "Not sent yet"
        OPEN = "open"
        PAID = "paid"
        COVERED = "covered", "Covered by credit"  # which came in some other way
        VOID = "void"  # what is still owed goes on the next one

    UNPAID = (Status.DRAFT, Status.OPEN)

    wallet = models.ForeignKey(Wallet, models.PROTECT, related_name="invoices", db_index=False)
    month = models.DateField()  # its first day
    number = models.CharField(max_length=40, unique=True)
    status = models.CharField(max_length=8, choices=Status, default=Status.DRAFT, db_index=True)
    requests_nanos = models.BigIntegerField()
    rent_nanos = models.BigIntegerField()
    # The rest of the month's closing debt, less the credit since then, and less what earlier invoices still ask for.
    other_nanos = models.BigIntegerField()
    rounding_nanos = models.BigIntegerField()
    earlier_nanos = models.BigIntegerField()  # what those still asked for
    last_entry_id = models.BigIntegerField()  # of the ledger as it was worked out
    paid_nanos = models.BigIntegerField(default=0)  # before tax, as all of these are. It can be more than the total.
    created_at = models.DateTimeField()
    due_days = models.PositiveSmallIntegerField()
    due_at = models.DateTimeField(null=True, blank=True)  # set as it is sent

    customer = models.ForeignKey(Customer, models.PROTECT, null=True, blank=True, related_name="invoices")
    reference = models.UUIDField(default=uuid.uuid4, unique=True)  # as an order's
    bill_to = models.TextField(blank=True)  # the buyer's address and tax id
    stripe_id = models.CharField(max_length=255, blank=True)
    reversals = models.PositiveIntegerField(default=0)  # of recorded payments. After each, its news is told afresh.
    is_outdated = models.BooleanField(default=False)  # after a reversal, Stripe's may be closed or ask too little
    url = models.TextField(blank=True)  # of Stripe's page for paying it
    failures = models.PositiveIntegerField(default=0)  # in its idempotency keys, as Stripe would repeat a failure
    problem = models.CharField(max_length=300, blank=True)  # for staff: why Stripe does not have it as we do
    check_at = models.DateTimeField(null=True, blank=True, db_index=True)  # when the sweep next asks Stripe

    class Meta:
        constraints = [models.UniqueConstraint(fields=["wallet", "month"], name="one_invoice_a_month")]

    def __str__(self) -> str:
        return f"invoice {self.number}"

    @property
    def lines(self) -> list[InvoiceLine]:
        """They add up to the total, exactly."""
        amounts = [
            InvoiceLine(f"Requests in {self.month:%B %Y}", self.requests_nanos),
            InvoiceLine(f"Rent of pools in {self.month:%B %Y}", self.rent_nanos),
            InvoiceLine("Credit, and amounts brought forward", self.other_nanos),
        ]
        return [*(line for line in amounts if line.nanos), InvoiceLine("Rounding to cents", self.rounding_nanos)]

    @property
    def total_nanos(self) -> int:
        return self.requests_nanos + self.rent_nanos + self.other_nanos + self.rounding_nanos

    @property
    def unpaid_nanos(self) -> int:
        return self.total_nanos - self.paid_nanos if self.status in self.UNPAID else 0

    @property
    def is_overdue(self) -> bool:
        return self.status == self.Status.OPEN and self.due_at is not None and self.due_at <= timezone.now()


class InvoicePayment(models.Model):
    """Credit that was given for paying an invoice. Its grant has the amount, and what was taken back."""

    class Method(models.TextChoices):
        STRIPE = "stripe", "Through Stripe"
        RECORDED = "recorded", "Recorded by staff"

    invoice = models.ForeignKey(Invoice, models.PROTECT, related_name="payments")
    grant = models.OneToOneField(Grant, models.PROTECT, related_name="invoice_payment")
    method = models.CharField(max_length=16, choices=Method)
    note = models.CharField(max_length=100, blank=True)  # such as a bank's reference

    def __str__(self) -> str:
        return f"payment {self.pk} of {self.invoice}"


class Event(models.Model):
    """A verified webhook event about one of our orders. It only prompts a fetch, so its body is not kept."""

    stripe_id = models.CharField(max_length=255, unique=True)
    type = models.CharField(max_length=100)
    payment = models.ForeignKey(Payment, models.PROTECT, null=True, blank=True, related_name="events")
    card_setup = models.ForeignKey(CardSetup, models.PROTECT, null=True, blank=True, related_name="events")
    invoice = models.ForeignKey(Invoice, models.PROTECT, null=True, blank=True, related_name="events")
    received_at = models.DateTimeField(default=timezone.now)
    processed_at = models.DateTimeField(null=True, blank=True)
    check_at = models.DateTimeField(null=True, blank=True, db_index=True)  # when the sweep next tries it

    def __str__(self) -> str:
        return self.stripe_id


class News(models.Model):
    """Something to tell a wallet's owner, written with the change itself. Whoever passes it on deletes it."""

    customer = models.ForeignKey(Customer, models.PROTECT, related_name="news")
    key = models.UUIDField(default=uuid.uuid4)
    subject = models.CharField(max_length=200)
    body = models.TextField()
    events = models.JSONField(default=dict, db_default={})  # the same for a program: each event's data, by its type


class Bookmark(models.Model):
    """How far the sweep has read Stripe's lists of refunds and disputes."""

    livemode = models.BooleanField(primary_key=True)
    read_until = models.DateTimeField()
    check_at = models.DateTimeField(null=True, blank=True)  # when the sweep next reads them
