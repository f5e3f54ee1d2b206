from datetime import timedelta

import pytest
from django.db.models import F

from draftline.usage import audit_runs
from draftline.usage.models import AuditRun

pytestmark = pytest.mark.postgres


def age(**by):
    AuditRun.objects.update(asked_at=F("asked_at") - timedelta(**by), started_at=F("started_at") - timedelta(**by))


def test_the_books_are_checked_once_a_day_and_when_asked(owner):
    def runs_after_a_sweep():
        audit_runs.run_if_due()
        return AuditRun.objects.exclude(ended_at=None).count()

    assert [runs_after_a_sweep(), runs_after_a_sweep()] == [1, 1]
    assert audit_runs.request_run() == audit_runs.request_run()
    assert runs_after_a_sweep() == 2
    age(days=1)
    assert runs_after_a_sweep() == 3


def test_a_run_whose_process_died_is_taken_up_again_later(owner):
    audit_runs.request_run()
    AuditRun.objects.update(started_at=F("asked_at"))
    audit_runs.run_if_due()
    assert audit_runs.latest_run() is None
    age(minutes=6)
    audit_runs.run_if_due()
    assert audit_runs.latest_run().wallets == 1
