"""Deleting kept text wherever it lies: in SQL, and in the folders of tuning jobs."""

import shutil
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Count, F, Q, QuerySet, Sum, Window
from django.db.models.functions import RowNumber

from draftline.accounts.models import Organisation
from draftline.core.sweeps import batches_of
from draftline.tuning.models import Consent, Exchange, Tuning
from draftline_billing.database import database_now

MAX_EXCHANGES, MAX_KEPT_BYTES = 100_000, 1 << 30  # of an organisation's newest


def oldest_kept(consent: Consent) -> datetime:
    """The cut-off for an organisation's text. Anything up to it counts as deleted, even before the sweep."""
    return max(consent.kept_from, database_now() - timedelta(days=consent.days or 0))


def erase(consent: Consent) -> None:
    """Delete an organisation's text that has expired, or is beyond its limits."""
    own = Exchange.objects.filter(organisation=consent.organisation_id)
    newest = F("created_at").desc()
    running = own.annotate(rows=Window(RowNumber(), order_by=newest), total=Window(Sum("size"), order_by=newest))
    beyond = running.filter(Q(rows__gt=MAX_EXCHANGES) | Q(total__gt=MAX_KEPT_BYTES))
    beyond_the_limit = beyond.order_by(newest).values_list("created_at", flat=True)[:1]
    _delete(own.filter(created_at__lte=max([oldest_kept(consent), *beyond_the_limit])))
    remove_stale_folders()


def sweep() -> None:
    now = database_now()
    end_tunings(Tuning.objects.filter(text_expires_at__lte=now), "Some of its text has expired.")
    is_old = Q(created_at__lte=F("organisation__consent__kept_from"))
    for days in set(Consent.objects.values_list("days", flat=True).distinct()):
        chose = Q(organisation__consent__days=days, organisation__consent__isnull=False)
        is_old |= chose & Q(created_at__lte=now - timedelta(days=days or 0))
    _delete(Exchange.objects.filter(is_old))
    kept = Exchange.objects.values("organisation").annotate(rows=Count("*"), total=Sum("size"))
    too_much = kept.filter(Q(rows__gt=MAX_EXCHANGES) | Q(total__gt=MAX_KEPT_BYTES))
    for consent in Consent.objects.filter(organisation__in=[each["organisation"] for each in too_much]):
        erase(consent)
    remove_stale_folders()
    if _wal_marker().exists():
        transaction.on_commit(_truncate_wal)


def _delete(exchanges: QuerySet[Exchange]) -> None:
    if sum(Exchange.objects.filter(pk__in=ids).delete()[0] for ids in batches_of(exchanges)):
        transaction.on_commit(_truncate_wal)


def cancel_tunings(organisation: Organisation) -> None:
    end_tunings(Tuning.objects.filter(sources=organisation), "An organisation has withdrawn its text.")


def end_tunings(tunings: QuerySet[Tuning], why: str) -> int:
    """Cancel these jobs, and return how many were open. A process that runs one notices within a second."""
    still_open = Tuning.objects.filter(pk__in=tunings.values("pk"), state__in=Tuning.OPEN)
    return still_open.update(state=Tuning.State.CANCELLED, note=why, ended_at=database_now())


def folder_of(tuning_id: int) -> Path:
    return _folders() / str(tuning_id)


def remove_stale_folders() -> None:
    """Remove this machine's folders of jobs that have ended, as when the process that ran one was killed."""
    # Listed first: a folder that is made after this belongs to a job that the query may not see.
    if folders := set(_folders().glob("*")):
        running = Tuning.objects.filter(state__in=Tuning.OPEN).values_list("pk", flat=True)
        for folder in folders - set(map(folder_of, running)):
            shutil.rmtree(folder, ignore_errors=True)


def _folders() -> Path:
    return Path(settings.DATA_DIR) / "tunings"


def _wal_marker() -> Path:
    return Path(settings.DATA_DIR) / "log-holds-deleted-text"


def _truncate_wal() -> None:
    """Empty SQLite's write-ahead log, which would keep deleted text until its pages happened to be overwritten."""
    if connection.vendor != "sqlite":
        return
    _wal_marker().touch()  # a reader can be in the way, and then the sweep tries again
    with connection.cursor() as cursor:
        [patience] = cursor.execute("PRAGMA busy_timeout").fetchone()
        cursor.execute("PRAGMA busy_timeout = 200")  # writers wait while it does
        try:
            is_blocked, *_ = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if not is_blocked:
                _wal_marker().unlink(missing_ok=True)
        finally:
            cursor.execute(f"PRAGMA busy_timeout = {patience}")
