"""The job that makes last month's invoices, sends them, and tells each organisation what is new."""

import logging
from datetime import date

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.accounts.roles import ROLES_WITH, Ability
from draftline.invoices import reminders
from draftline.statements import details, document
from draftline_billing import stripe_mode
from draftline_billing.ledger import statements
from draftline_billing.payments import customers, invoices, stripe_api
from draftline_billing.payments.models import Invoice

NO_ADDRESS = "Stripe needs a mail address for it, and the organisation has no owner, billing member or billing contact."

logger = logging.getLogger(__name__)


def sweep() -> None:
    for wallet_id in set(Invoice.objects.filter(status__in=Invoice.UNPAID).values_list("wallet", flat=True)):
        invoices.apply_other_credit(wallet_id)
    month = statements.last_month()
    has_one = Exists(Invoice.objects.filter(wallet=OuterRef("wallet"), month=month))
    for organisation in Organisation.objects.filter(~has_one, wallet__is_invoiced=True, wallet__debt_nanos__gt=0):
        try:
            issue(organisation, month)
        except Exception:
            logger.exception("The invoice of %s for %s could not be made.", organisation, f"{month:%Y-%m}")
    send_new()
    reminders.send_due()


def issue(organisation: Organisation, month: date) -> Invoice | None:
    number = document.number_of(organisation, month)
    return invoices.create(organisation.wallet_id, month, number=number, due_days=organisation.invoice_due_days)


def send_new() -> None:
    """Hand each new invoice to the sweep that calls Stripe. With no Stripe, it is open at once."""
    if not stripe_api.is_on():
        for invoice in Invoice.objects.filter(status=Invoice.Status.DRAFT):
            invoices.open_without_stripe(invoice)
        return
    # One that was sent under a test key cannot be paid under the live one.
    unsent = Q(customer=None) | Q(customer__livemode=False) if stripe_mode.is_live() else Q(customer=None)
    for invoice in Invoice.objects.filter(unsent, status__in=Invoice.UNPAID).select_related("wallet__organisation"):
        organisation, this = invoice.wallet.organisation, Invoice.objects.filter(unsent, pk=invoice.pk)
        if (payer := _payer_of(organisation)) is None:
            this.exclude(problem=NO_ADDRESS).update(problem=NO_ADDRESS)
        else:
            buyer = document.buyer_now(organisation)
            name, bill_to = buyer.legal_name[:100], [buyer.address, buyer.tax_id and f"Tax id: {buyer.tax_id}"]
            customer = customers.of_wallet(invoice.wallet_id, name=name, person=payer[0], email=payer[1])
            customers.rename(customer, name)
            anew = {"stripe_id": "", "url": "", "problem": "", "is_outdated": False, "check_at": timezone.now()}
            this.update(customer=customer, bill_to="\n".join(filter(None, bill_to)), **anew)


def _payer_of(organisation: Organisation) -> tuple[int | None, str] | None:
    """The user and the address that a new customer at Stripe gets."""
    payers = organisation.memberships.filter(role__in=ROLES_WITH[Ability.PAY], user__is_active=True).order_by("pk")
    contacts = ((None, address) for address in details.of(organisation).contacts)
    return payers.values_list("user", "user__email").first() or next(contacts, None)
