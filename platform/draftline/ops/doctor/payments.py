"""Checks of Stripe's key, its webhook and the invoices that it is sent. They change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from draftline.ops.doctor.findings import CheckFailed, CheckNote
from draftline_billing import stripe_mode
from draftline_billing.models import Wallet
from draftline_billing.payments import stripe_api, webhooks
from draftline_billing.payments.models import Invoice

_WEBHOOK_PATH = "/api/v1/stripe/webhook"
_DELIVERY_TAKES, _LOOKS_BACK = timedelta(minutes=5), timedelta(days=1)


def keys(*, has_tables: bool) -> str:
    if not stripe_api.is_on():
        raise CheckNote("Off, so nobody can buy credit. Set DRAFTLINE_STRIPE_SECRET_KEY to have it.")
    if has_tables and stripe_api.is_test_key_on_a_live_site():
        raise CheckFailed(
            "Nobody can pay, as this is a test key and the site has taken real payments.", "Use the live key."
        )
    with _explaining():
        missing = stripe_api.missing_permissions()
    if missing:
        cause = f"Nobody can pay, as the key may not read {', '.join(missing)}."
        raise CheckFailed(cause, "Use a secret key, or give this one those permissions.")
    return (
        "Stripe takes the live key." if stripe_mode.is_live() else "Stripe takes the key. In test mode no money moves."
    )


def mode() -> str:
    """Warns of a test key in production."""
    if not stripe_mode.is_live():
        raise CheckNote(
            "This is a test key, so anyone can get credit with a test card. Switch to a live key to launch."
        )
    return "Only real payments buy credit."


def webhook(*, has_tables: bool) -> str:
    if not settings.PUBLIC_URL:
        raise CheckNote("Not checked: with no DRAFTLINE_PUBLIC_URL, its address is not known.")
    url, now = settings.PUBLIC_URL + _WEBHOOK_PATH, timezone.now()
    with _explaining(), stripe_api.calling() as stripe:
        every = stripe.v1.webhook_endpoints.list({"limit": 100}).auto_paging_iter()
        ours = [each for each in every if each.url.rstrip("/") == url and each.status == "enabled"]
        since, until = (int((now - ago).timestamp()) for ago in (_LOOKS_BACK, _DELIVERY_TAKES))
        undelivered = stripe.v1.events.list(
            {"delivery_success": False, "types": [*webhooks.TYPES], "created": {"gte": since, "lte": until}, "limit": 1}
        )
    if not ours:
        raise CheckFailed(
            f"Stripe has no enabled endpoint at {url}.", "Add it in Stripe's dashboard, in this key's mode."
        )
    sent = {kind for each in ours for kind in each.enabled_events}
    has_invoices = has_tables and Wallet.objects.filter(is_invoiced=True).exists()
    needed = [kind for kind in webhooks.TYPES if has_invoices or not kind.startswith("invoice.")]
    if "*" not in sent and (missing := [kind for kind in needed if kind not in sent]):
        raise CheckFailed(
            "The endpoint is not sent every event that it needs.", f"Add these to it: {', '.join(missing)}."
        )
    if undelivered.data:
        raise CheckFailed(
            f"Stripe could not deliver {undelivered.data[0].id}, to this endpoint or to another of the account's.",
            "See its answer in Stripe's dashboard. A 400 means that DRAFTLINE_STRIPE_WEBHOOK_SECRET is not its secret.",
        )
    return f"{url} is sent every event, and none of the last day is undelivered."


def invoices() -> str:
    if stuck := Invoice.objects.exclude(problem="").order_by("pk").first():
        cause = f"Stripe does not have {stuck} as the books do. {stuck.problem}"
        raise CheckFailed(cause, "Mend that, and the jobs try again. `draftline admin list-invoices` shows each one.")
    return "None is waiting for Stripe."


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (stripe_api.Unavailable, stripe_api.Refused) as failure:
        if (status := getattr(failure, "status", None)) == 403:
            raise CheckNote("Not checked: the key may not read webhook endpoints and events.") from None
        if status == 401:
            raise CheckFailed(
                "Stripe does not take the key.", "Set DRAFTLINE_STRIPE_SECRET_KEY to a current one."
            ) from None
        raise CheckFailed(
            "Stripe gave no usable answer.", "Check that this host can reach it. The log has more."
        ) from None
