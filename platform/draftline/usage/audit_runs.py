"""The record of the audit's runs. The jobs run the audit daily, and when staff ask."""

from datetime import datetime, timedelta

from draftline.usage.audit import AuditResult, check_books
from draftline.usage.models import AuditRun
from draftline_billing.database import database_now, exclusive_transaction

RUN_EVERY = timedelta(days=1)
# The job's lease keeps it to one process, so a run that it finds unfinished has failed or died.
_RETRY_AFTER = timedelta(minutes=5)
_KEPT_FOR = timedelta(days=90)


def latest_run() -> AuditRun | None:
    return AuditRun.objects.exclude(ended_at=None).order_by("ended_at").last()


def pending_run() -> AuditRun | None:
    return AuditRun.objects.filter(ended_at=None).first()


def request_run() -> AuditRun:
    with exclusive_transaction("audits"):
        return pending_run() or AuditRun.objects.create(asked_at=database_now())


def run_if_due() -> None:
    now, last = database_now(), latest_run()
    run = pending_run() if last and last.asked_at > now - RUN_EVERY else request_run()
    if run and (run.started_at is None or run.started_at < now - _RETRY_AFTER):
        AuditRun.objects.filter(pk=run.pk).update(started_at=now)
        record(check_books(), now, run)


def record(result: AuditResult, started_at: datetime, run: AuditRun | None = None) -> None:
    run = run or AuditRun(asked_at=started_at)
    run.started_at, run.ended_at = started_at, database_now()
    run.wallets, run.faults = result.wallets, result.faults
    run.save()
    AuditRun.objects.filter(ended_at__lt=started_at - _KEPT_FOR).delete()
