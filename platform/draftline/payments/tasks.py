from celery import shared_task

from draftline.payments import news
from draftline_billing.payments import charging, stripe_api, sweep


@shared_task
def top_up_wallets() -> None:
    charging.top_up_due_wallets()
    news.pass_on()


@shared_task
def check_payments() -> None:
    sweep.check_what_is_due()


@shared_task
def find_refunds_and_disputes() -> None:
    sweep.find_reversals()


SCHEDULE_SECONDS = {top_up_wallets: 1, check_payments: 15, find_refunds_and_disputes: 60} if stripe_api.is_on() else {}
