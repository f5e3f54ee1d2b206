"""A commit costs the same however many wallets are in it, and no wallet holds up another."""

import asyncio
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest
from django.db import connection
from django.utils import timezone

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey, Organisation
from draftline.core.errors import DraftlineError
from draftline.gateway.metering import commits
from draftline.gateway.metering.commits import Admit, Committer, Resize, Settle
from draftline.gateway.metering.wallet_queue import Skipped, WalletQueue, WalletWork
from draftline.usage import settling
from draftline.usage.models import Receipt
from draftline_billing import sql
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import WHOLE_WALLET, Budget, Grant, Hold, LedgerEntry, Wallet
from draftline_billing.reports.audit import check_wallets
from tests.platform.gateway.test_database_threads import admit, in_one_batch, settle
from tests.support.database import recorded_sql

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]

HELD, COST = 10**6, 200_000


def tenants(count):
    """Keys of new organisations. Each has a budget, a cap, and a grant that will expire beside one that will not."""
    wallets = Wallet.objects.bulk_create(Wallet() for _ in range(count))
    organisations = Organisation.objects.bulk_create(Organisation(slug=f"o{each.pk}", wallet=each) for each in wallets)
    keys = ApiKey.objects.bulk_create(ApiKey(organisation=each, secret_hash=each.slug) for each in organisations)
    Budget.objects.bulk_create(
        Budget(wallet=key.organisation.wallet, spender=spender, period=period, limit_nanos=10**9)
        for key in keys
        for spender, period in ((WHOLE_WALLET, "monthly"), (credentials.spender(key.pk), "daily"))
    )
    now = timezone.now()
    grants = Grant.objects.bulk_create(
        Grant(wallet=wallet, source="admin", amount_nanos=10**9, remaining_nanos=0, created_at=now, expires_at=end)
        for wallet in wallets
        for end in (now + timedelta(days=1), None)
    )
    with open_journal([wallet.pk for wallet in wallets]) as journal:
        for grant in grants:
            wallet, key = journal.wallets[grant.wallet_id], f"grant:{grant.pk}"
            journal.credit(wallet, "grant", 10**9, grant, key=key, description="")
    return keys


def admissions(owner, keys):
    facts = (owner.facts(organisation_id=key.organisation_id, key_id=key.pk) for key in keys)
    return [Admit(key.organisation.wallet_id, each, 1, HELD) for key, each in zip(keys, facts, strict=True)]


def statements_of(action):
    with recorded_sql() as round_trips:
        action()
    return [len(text.split(";")) for text in round_trips]


def faults(keys):
    return list(check_wallets(keys[0].organisation.wallet_id, keys[-1].organisation.wallet_id))


def test_a_commit_is_two_round_trips_on_postgresql(owner):
    if not sql.is_postgres():
        pytest.skip("SQLite has no round trips")
    keys = tenants(2)
    commits.commit(running := admissions(owner, keys))
    with recorded_sql() as round_trips:
        commits.commit([*map(settle, running), *admissions(owner, keys)])
    first, last = round_trips
    assert first.startswith(f"BEGIN; {sql.LIMIT_IDLING};") and last.endswith("; COMMIT")


def test_two_hundred_wallets_cost_as_many_statements_as_one(owner, settings):
    settings.STRIPE_SECRET_KEY = "sk_live_standin"  # so that debts are looked into

    def cost(count):
        keys = tenants(count)
        ending, growing, lapsing = (admissions(owner, keys) for _ in range(3))
        commits.commit(ending + growing + lapsing)
        with open_journal([change.wallet_id for change in ending]) as journal:
            for wallet in journal.wallets.values():
                journal.grants(wallet)[-1].disputed_nanos = 5
                journal.debit(wallet, "dispute", 5, [], key=f"debt:{wallet.pk}", description="")
        Grant.objects.exclude(expires_at=None).update(expires_at=timezone.now())
        Hold.objects.filter(pk__in=[change.request_id for change in lapsing]).update(lease_ends_at=timezone.now())
        resizes = [Resize(change.wallet_id, change.fields, 2 * HELD, 0) for change in growing]
        changes = [*map(settle, ending), *resizes, *admissions(owner, keys)]
        statements = statements_of(lambda: commits.commit(changes))
        wallets = Wallet.objects.filter(organisation__keys__in=keys)
        assert set(wallets.values_list("reserved_nanos", "spent_nanos", "debt_nanos")) == {(3 * HELD, COST, 5)}
        assert (
            LedgerEntry.objects.filter(wallet__in=wallets, kind="expiry").values("wallet").distinct().count() == count
        )
        assert faults(keys) == []
        return statements

    assert cost(200) == cost(1)


def test_sweeping_fifty_wallets_costs_as_many_statements_as_one(owner):
    def cost(count):
        keys = tenants(count)
        commits.commit(admissions(owner, keys))
        Grant.objects.exclude(expires_at=None).update(expires_at=timezone.now())
        Hold.objects.update(lease_ends_at=timezone.now())
        statements = statements_of(settling.sweep)
        assert (Receipt.objects.filter(key__in=keys, error_code="hold_lost").count(), faults(keys)) == (count, [])
        return statements

    assert cost(50) == cost(1)


def test_a_locked_wallet_waits_alone(owner, stranger):
    if not sql.is_postgres():
        pytest.skip("SQLite has one lock for all wallets")
    for person in (owner, stranger):
        person.give("1")
    commits.commit([overdue := admit(owner)])
    Hold.objects.update(lease_ends_at=timezone.now())
    locked, free = admit(owner), admit(stranger)

    async def story(admin):
        committer = Committer()
        waiting = asyncio.create_task(committer.admit(locked))
        await committer.admit(free)
        receipt = await committer.settle(settle(free))
        was_waiting = not waiting.done()
        admin.rollback()
        cover = await waiting
        await committer.close()
        return receipt.cost_nanos, was_waiting, cover.held_nanos

    with closing(psycopg.connect(**connection.get_connection_params())) as admin:
        admin.execute("SELECT 1 FROM billing_wallet WHERE id = %s FOR UPDATE", [locked.wallet_id])
        settling.sweep()
        assert not Hold.objects.get(pk=overdue.request_id).lapsed
        assert asyncio.run(story(admin)) == (COST, True, HELD)


def test_wallets_take_turns_and_each_keeps_its_order():
    queue, jobs = (
        WalletQueue(),
        [(WalletWork(wallet_id), name) for wallet_id, name in zip("aaaabc", "123456", strict=True)],
    )
    for job in [*jobs, None]:
        queue.put(job)
    served = []
    while batch := queue.take(2):
        queue.finish(batch, [None] * len(batch))
        served.append("".join(name for _, name in batch))
    assert (served, queue.size()) == (["15", "62", "34"], 0)


def test_jobs_that_were_locked_out_are_not_answered_and_come_again_in_order():
    queue, jobs = WalletQueue(), [(WalletWork(wallet_id), name) for wallet_id, name in zip("aba", "123", strict=True)]
    for job in jobs:
        queue.put(job)
    assert queue.finish(queue.take(9), [Skipped.LOCKED, "done", Skipped.LOCKED]) == [("2", "done")]
    assert (queue.size_for("a"), queue.take(9)) == (2, [jobs[0], jobs[2]])


@pytest.mark.parametrize("limit", ["database.MAX_QUEUED", "metering.commits.MAX_QUEUED_FOR_A_WALLET"])
def test_a_wallet_that_floods_the_queue_is_refused_alone(owner, stranger, monkeypatch, limit):
    monkeypatch.setattr(f"draftline.gateway.{limit}", 3)
    for person in (owner, stranger):
        person.give("1")
    changes = [admit(person) for person in [owner] * 4 + [stranger]]
    first, *_, flooding, other = in_one_batch(lambda committer: map(committer.admit, changes))
    assert isinstance(flooding, DraftlineError)
    assert (first.held_nanos, flooding.status, other.held_nanos) == (HELD, 503, HELD)


def test_a_request_that_is_settled_twice_in_one_commit_is_charged_once(owner):
    owner.give("1")
    commits.commit([admitted := admit(owner)])
    first, second = commits.commit([Settle(admitted.wallet_id, admitted.fields)] * 2)
    assert (first, second, owner.balance().spent_nanos) == (Receipt.objects.get(), first, COST)
