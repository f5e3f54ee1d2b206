from celery import shared_task

from draftline.usage import retention, rollups, settling


@shared_task
def roll_up_usage() -> None:
    rollups.roll_up()


@shared_task
def sweep_wallets() -> None:
    settling.sweep()


@shared_task
def delete_old_usage() -> None:
    retention.delete_old_usage()


SCHEDULE_SECONDS = {roll_up_usage: 10, sweep_wallets: 30, delete_old_usage: 600}
