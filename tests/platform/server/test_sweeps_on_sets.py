"""A sweep makes as many statements for many wallets as for a few."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from draftline.catalogue import announcements
from draftline.catalogue.models import Model
from draftline.outbox import notices
from draftline.outbox.models import Notice
from draftline.server import jobs
from draftline.statements import issuing
from draftline.tuning.models import Exchange
from draftline.usage import audit, audit_runs
from draftline_billing.models import Wallet
from tests.support import many_wallets

pytestmark = pytest.mark.postgres


@pytest.fixture
def sweeps(transactional_db, settings):
    settings.STRIPE_SECRET_KEY, settings.MAIL_ENABLED = "sk_test_1", False
    every = [job for lane in jobs.lanes() for job in lane.schedule]
    # Statements are typeset one at a time.
    early = [job for job in every if job not in (issuing.sweep, audit_runs.run_if_due, notices.send_due)]
    return [*early, notices.send_due, audit.check_books]


def statements_of(work):
    with CaptureQueriesContext(connection) as captured:
        work()
    return len(captured)


def test_no_sweep_makes_statements_for_each_wallet(sweeps):
    def due_and_idle(wallets):
        Model.objects.update(retires_at=None)
        for model in Model.objects.all():
            model.price_changes.all().delete()
        many_wallets.add(wallets)
        return [{jobs.name_of(job): statements_of(job) for job in sweeps} for _ in range(2)]

    due_and_idle(1)  # the first run of some makes a row that later ones find
    assert due_and_idle(2) == due_and_idle(6)  # on SQLite, Django cuts an insert at 999 values


def test_every_batch_is_swept_once(sweeps, monkeypatch):
    monkeypatch.setattr("draftline.core.sweeps.BATCH_ROWS", 2)
    many_wallets.add(5)
    for job in sweeps * 2:
        job()
    assert Notice.objects.count() == 5 * many_wallets.NOTICES_A_WALLET
    assert Exchange.objects.filter(request_id__startswith="kept_1_").count() == Exchange.objects.count() == 5
    assert audit.check_books() == audit.AuditResult(wallets=5)


def test_faults_and_retractions_are_made_on_sets_too(transactional_db):
    def counts(wallets):
        many_wallets.add(wallets)
        announcements.sweep()
        Wallet.objects.update(spent_nanos=1)
        return statements_of(audit.check_books), statements_of(lambda: announcements.withdraw("price:", "Called off"))

    assert counts(2) == counts(8)
