"""Stores who saved each card and who gets the receipts. Before, there were only addresses, most in the audit log."""

from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Q
from django.utils import timezone

PAYING_ROLES = ("owner", "billing")
DEPARTURES = ("member.removed", "member.left", "member.role_set")
NEWS = (
    "We could not confirm that its card belongs to someone who still manages payments here. "
    "The card will not be charged again. Turn auto top-up on again, and save a card."
)


def name_the_people(apps: Apps, editor: Any) -> None:
    users, organisations = (apps.get_model("accounts", name).objects for name in ("User", "Organisation"))
    for customer in apps.get_model("payments", "Customer").objects.all():
        if (organisation := organisations.filter(wallet=customer.wallet_id).first()) is None:
            continue
        payers = users.filter(memberships__organisation=organisation, memberships__role__in=PAYING_ROLES)
        owners = users.filter(memberships__organisation=organisation, memberships__role="owner")
        if contact := _holder(apps, payers, customer.email) or owners.order_by("memberships__pk").first():
            customer.email_has_changed |= customer.email != contact.email
            customer.person, customer.email = contact.pk, contact.email
            customer.save()
        _name_the_savers(apps, customer, organisation, payers)


def _name_the_savers(apps: Apps, customer: Any, organisation: Any, payers: Any) -> None:
    setups = apps.get_model("payments", "CardSetup").objects.filter(customer=customer)
    events = apps.get_model("accounts", "AuditEvent").objects.filter(organisation=organisation).order_by("pk")
    for setup in setups.filter(is_for_promo=False).exclude(session_id=""):
        saver = _saver(apps, setup, events, payers)
        setups.filter(pk=setup.pk).update(person=saver and saver.pk)
    nobodys = setups.filter(Q() if organisation.closed_at else Q(is_for_promo=False, person=None))
    nobodys.update(is_forgotten=True, check_at=timezone.now())

    terms = apps.get_model("payments", "AutoTopUp").objects.filter(customer=customer).exclude(card_id="")
    in_use = setups.filter(saved=True, is_for_promo=False).order_by("pk").last()
    spare = setups.filter(saved=True, is_for_promo=False)  # replaced, or stopped by a dispute
    kept = [in_use.pk] if in_use and terms.exists() else []
    spare.exclude(pk__in=kept).update(is_forgotten=True, check_at=timezone.now())
    if in_use and not in_use.is_forgotten:
        terms.update(card_setup=in_use)
    else:
        if terms.exclude(state="off").exists():
            news = apps.get_model("payments", "News").objects
            news.create(customer=customer, subject="Auto top-up is off", body=NEWS)
        terms.update(card_id="", card="", state="off", reason="")


def _saver(apps: Apps, setup: Any, events: Any, payers: Any) -> Any:
    """The payer who asked for this visit to Checkout. None if they have gone, or it cannot be told who they are."""
    before, since = events.filter(created_at__lt=setup.created_at), events.filter(created_at__gte=setup.created_at)
    payers = payers.filter(created_at__lte=setup.created_at)
    asked = since.filter(action="auto_top_up.card_asked").first()
    if asked and (saver := _holder(apps, payers, asked.actor)):
        return saver
    # They have given that address up. If nobody has gone since, they are the one whose address was not yet known.
    unknown = list(payers.exclude(email__in=before.values("actor")))
    return unknown[0] if len(unknown) == 1 and not since.filter(action__in=DEPARTURES).exists() else None


def _holder(apps: Apps, users: Any, address: str) -> Any:
    others = apps.get_model("account", "EmailAddress").objects.filter(email__iexact=address).order_by("-verified")
    return users.filter(email__iexact=address).first() or users.filter(pk__in=others.values("user")[:1]).first()


class Migration(migrations.Migration):
    dependencies = [
        ("account", "0009_emailaddress_unique_primary_email"),
        ("accounts", "0007_tokens_and_unsent_mail"),
        ("payments", "0004_whose_card"),
    ]
    operations = [migrations.RunPython(name_the_people)]
