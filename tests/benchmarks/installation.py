"""Draftline with nothing switched off: durable commits, a budget and all three limits. And a check of its books."""

import random
import tempfile
from collections import Counter
from contextlib import closing, contextmanager

from tests.support import programs
from tests.support.cluster import ROOT, Cluster
from tests.support.scripted_answers import prompts_of
from tests.support.stores import Postgres, Redis

CREDIT_NANOS = 10**14
HIGH_LIMITS = {"requests_per_minute": 10**6, "tokens_per_minute": 2 * 10**9, "concurrent_requests": 10**5}


@contextmanager
def durable_cluster(**postgres_settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres(programs.postgres_folder(), durable=True, **postgres_settings)) as postgres,
        closing(Redis(programs.redis_server())) as redis,
        closing(Cluster(folder, postgres, redis)) as cluster,
    ):
        for setting in ("fsync", "synchronous_commit"):
            assert cluster.sql(f"SHOW {setting}") == [("on",)], f"{setting} is not on"
        try:
            yield cluster
        except Exception as error:
            if cluster.log.exists():  # it is about to be deleted
                error.add_note(f"The end of the processes' log:\n{cluster.log.read_text()[-3000:]}")
            raise


def limited_key(cluster, name, **limits):
    """A key with a budget. Its organisation's limits are counted on every request, but too high to refuse one."""
    key = cluster.organisation(name, CREDIT_NANOS, budget_nanos=CREDIT_NANOS)
    cluster.python(f"""
from draftline.accounts import models, organisations
organisations.set_limits(models.Organisation.objects.get(name={name!r}), None, **{HIGH_LIMITS | limits})""")
    return key


def limited_keys(cluster, count):
    """As `limited_key`, for this many organisations. They come in no order, as real callers do."""
    code = f"import sys; sys.path.append({str(ROOT)!r})\n"
    code += f"from tests.benchmarks.installation import make_organisations; print(*make_organisations({count}))"
    keys = cluster.python(code).split()
    cluster.sql("ANALYZE")
    random.Random(0).shuffle(keys)
    return keys


def make_organisations(count):
    """Runs inside the installation, and in bulk. Returns the keys' secrets."""
    from draftline.accounts import credentials
    from draftline.accounts.models import ApiKey, Organisation
    from draftline_billing.database import database_now
    from draftline_billing.ledger.journal import open_journal
    from draftline_billing.models import Budget, Grant, Wallet

    wallets = Wallet.objects.bulk_create(Wallet() for _ in range(count))
    organisations = Organisation.objects.bulk_create(
        Organisation(name=f"Tenant {each.pk}", slug=f"tenant-{each.pk}", wallet=each, **HIGH_LIMITS) for each in wallets
    )
    secrets = [credentials.new_secret() for _ in range(count)]
    keys = ApiKey.objects.bulk_create(
        ApiKey(organisation=organisation, name="Load", secret_hash=credentials.hash_secret(secret))
        for organisation, secret in zip(organisations, secrets, strict=True)
    )
    Budget.objects.bulk_create(
        Budget(wallet=wallet, spender=credentials.spender(key.pk), period="total", limit_nanos=CREDIT_NANOS)
        for wallet, key in zip(wallets, keys, strict=True)
    )
    empty = {"source": "admin", "amount_nanos": CREDIT_NANOS, "remaining_nanos": 0, "created_at": database_now()}
    grants = Grant.objects.bulk_create(Grant(wallet=wallet, **empty) for wallet in wallets)
    for start in range(0, count, 1000):
        some = grants[start : start + 1000]
        with open_journal([grant.wallet_id for grant in some]) as journal:
            for grant in some:
                wallet, key = journal.wallets[grant.wallet_id], f"grant:{grant.pk}"
                journal.credit(wallet, "grant", CREDIT_NANOS, grant, key=key, description="")
    return secrets


def cost_nanos(messages, completion_tokens):
    """At the prices of `Cluster.worker`."""
    [(prompt_tokens, _)] = prompts_of({"messages": messages})
    return 1000 * prompt_tokens + 2000 * completion_tokens


def wrongly_charged(cluster, owed):
    """Of these (response id, cost) pairs, those that do not have one receipt and one charge, both for that cost."""
    rows = cluster.sql("""
        SELECT response_id, cost_nanos, -amount_nanos, outcome
        FROM usage_receipt LEFT JOIN billing_ledgerentry ON idempotency_key = 'charge:' || request_id""")
    receipts, exact = Counter(row[0] for row in rows), set(rows)
    return [(id, cost) for id, cost in owed if receipts[id] != 1 or (id, cost, cost, "completed") not in exact]


def problems_in_the_books(cluster, requests):
    [(receipts, holds)] = cluster.sql("SELECT count(*), (SELECT count(*) FROM billing_hold) FROM usage_receipt")
    if receipts != requests:
        yield f"{receipts} receipts for {requests} requests"
    if holds:
        yield f"{holds} holds are left"
    if (audit := cluster.audit()).returncode:
        yield f"the audit failed: {audit.stdout}{audit.stderr}"
