from celery import shared_task

from draftline.usage import rollups, settling


@shared_task
def roll_up_usage() -> None:
    rollups.roll_up()


@shared_task
def sweep_wallets() -> None:
    settling.sweep()


SCHEDULE_SECONDS = {roll_up_usage: 10, sweep_wallets: 30}
