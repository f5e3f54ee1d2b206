import threading

import pytest
from django.db import connection
from django.utils import timezone

from draftline.outbox.models import JobLease
from draftline.server import leases
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


def test_a_job_keeps_others_out_with_no_transaction_open_and_lets_go_even_if_it_fails():
    ran = []

    def job():
        leases.run_alone("job", lambda: ran.append("again"))
        leases.run_alone("another", lambda: ran.append("another"))
        assert not connection.in_atomic_block
        raise ValueError

    with pytest.raises(ValueError):
        leases.run_alone("job", job)
    leases.run_alone("job", lambda: ran.append("later"))
    assert ran == ["another", "later"] and not JobLease.objects.exists()


def test_a_lease_is_renewed_while_its_job_runs(monkeypatch):
    def job():
        first = JobLease.objects.get().ends_at
        wait_until(lambda: JobLease.objects.get().ends_at > first)

    monkeypatch.setattr(leases, "_RENEWALS", 1000)
    leases.run_alone("job", job)
    wait_until(lambda: "lease" not in [thread.name for thread in threading.enumerate()])


def test_a_job_that_was_frozen_past_its_lease_stops_and_leaves_the_next_holder_alone(monkeypatch, caplog):
    def job():
        JobLease.objects.update(holder="another")
        later = leases.time.monotonic() + leases.LEASE_SECONDS
        with monkeypatch.context() as patch:
            patch.setattr(leases.time, "monotonic", lambda: later)
            JobLease.objects.create(job="too late", ends_at=timezone.now())

    leases.run_alone("job", job)
    assert list(JobLease.objects.values_list("holder", flat=True)) == ["another"]
    assert "could not renew" in caplog.text
