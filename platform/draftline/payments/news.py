"""Billing knows no people, so its news of payments is addressed here."""

from django.db import transaction

from draftline.accounts.models import Organisation
from draftline.core import links
from draftline.outbox import notices
from draftline_billing.payments.models import News

NEWS_A_TICK = 100


def pass_on() -> None:
    for news in list(News.objects.select_related("customer").order_by("pk")[:NEWS_A_TICK]):
        organisation = Organisation.objects.get(wallet=news.customer.wallet_id)
        body = f"{news.body}\n\nCredits of {organisation.name}: {links.absolute('/credits/')}\n"
        with transaction.atomic():
            notices.queue(organisation, key=f"payments:{news.key}", subject=news.subject, body=body)
            news.delete()
