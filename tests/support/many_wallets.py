"""Organisations in bulk, with books that balance, and with something due for every sweep that knows of wallets."""

import uuid
from datetime import timedelta
from types import SimpleNamespace

from django.db import connection
from django.db.models import NOT_PROVIDED, Max
from django.utils import timezone

from draftline.accounts.models import ApiKey, Organisation
from draftline.catalogue.models import Model
from draftline.outbox.models import LowBalanceWatch
from draftline.tuning.models import Consent, Exchange
from draftline.usage.models import MonthlyCharge, Receipt, RefusalCount, Rollup
from draftline.usage.totals import period_start
from draftline_billing.models import Budget, Grant, LedgerEntry, Spend, Wallet
from draftline_billing.payments.models import AutoTopUp, Customer, News

GRANT, EXPIRED, COST = 80_000, 5_000, 34_000
PRICES = {"input_price_nanos": 10**9, "cached_input_price_nanos": 10**9, "output_price_nanos": 2 * 10**9}
# Two budgets, a low balance, an expiring grant, news of a payment, a price rise and a retirement.
NOTICES_A_WALLET = 7


class Sql(str):
    """An expression in `n`, the id that a wallet shares with its organisation, key and customer."""


def insert(model, ids, /, **values):
    """One row for each id, in one statement."""
    columns, expressions, parameters = [], [], []
    for field in model._meta.concrete_fields:
        if field.name not in values and (field.primary_key or field.db_default is not NOT_PROVIDED):
            continue
        value = values.get(field.name, timezone.now() if field.name == "created_at" else field.get_default())
        columns.append(connection.ops.quote_name(field.column))
        expressions.append(value if isinstance(value, Sql) else "%s")
        parameters += [] if isinstance(value, Sql) else [field.get_db_prep_save(value, connection)]
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE ids(n) AS (SELECT {ids[0]} UNION ALL SELECT n + 1 FROM ids WHERE n < {ids[-1]}) "
            f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) SELECT {', '.join(expressions)} FROM ids",
            parameters,
        )


def add(count, *, rolled_up=False):
    """Each has made a request last month and one today. Returns their `ids`, and the `month` that has a statement."""
    first = (Wallet.objects.aggregate(last=Max("pk"))["last"] or 0) + 1
    ids, n, now = range(first, first + count), Sql("n"), timezone.now()
    earlier, day = now.replace(day=1) - timedelta(days=1), timedelta(days=1)
    successor = Model.objects.create(name=f"next-{first}", context_length=512, **PRICES)
    model = Model.objects.create(
        name=f"tiny-{first}", context_length=512, retires_at=now + 30 * day, successor=successor, **PRICES
    )
    model.price_changes.create(starts_at=earlier, is_applied=True, is_announced=True, **PRICES)
    model.price_changes.create(starts_at=now + 30 * day, **PRICES | {"output_price_nanos": 3 * 10**9})

    insert(Wallet, ids, id=n, balance_nanos=GRANT + EXPIRED - 2 * COST, spent_nanos=2 * COST)
    insert(Organisation, ids, id=n, wallet=n, name=Sql("'Firm ' || n"), slug=Sql("'firm-' || n"))
    insert(ApiKey, ids, id=n, organisation=n, name="Key", secret_hash=Sql("'hash ' || n"))
    balance = 0

    def enter(kind, key, nanos, grant, at):
        nonlocal balance
        balance += nanos
        shares = f"'[[' || ({grant}) || ', {nanos}]]'"
        shares = Sql(f"CAST({shares} AS jsonb)" if connection.vendor == "postgresql" else shares)
        amounts = {"amount_nanos": nanos, "balance_after_nanos": balance, "grant_shares": shares}
        insert(LedgerEntry, ids, wallet=n, kind=kind, idempotency_key=Sql(key), created_at=at, **amounts)

    for grant, nanos, left, ends in (("2 * n", GRANT, GRANT - 2 * COST, 3), ("2 * n + 1", EXPIRED, EXPIRED, 0)):
        amounts = {"amount_nanos": nanos, "remaining_nanos": left, "expires_at": now + ends * day}
        insert(Grant, ids, id=Sql(grant), wallet=n, source="admin", created_at=earlier, **amounts)
        enter("grant", f"'grant:' || ({grant})", nanos, grant, earlier)
    whose = {"organisation": n, "key": n, "model_id": model.pk, "model": model.name}
    for number, at in enumerate((earlier, now)):
        request = Sql(f"'req_{number}_' || n")
        enter("charge", f"'charge:' || {request}", -COST, "2 * n", at)
        counts = {"prompt_tokens": 10, "completion_tokens": 12, "cost_nanos": COST}
        own = {"request_id": request, "user": "Ann", "admitted_at": at, "settled_at": at, "rolled_up": rolled_up}
        insert(Receipt, ids, outcome="completed", **own | whose | counts | PRICES)
        if rolled_up:
            sums = whose | counts | {"requests": 1, "cached_tokens": 0, "written_off_nanos": 0}
            insert(MonthlyCharge, ids, month=at.date().replace(day=1), **sums | PRICES)
            for period in Rollup.Period:
                insert(Rollup, ids, period=period, starts_at=period_start(at, period), **sums)
        for spender in ("", Sql("'key:' || n")):
            insert(Spend, ids, wallet=n, spender=spender, day=at.date(), spent_nanos=COST)
    for spender in ("", Sql("'key:' || n")):
        insert(Budget, ids, wallet=n, spender=spender, period="total", limit_nanos=GRANT)
    insert(LowBalanceWatch, ids, organisation=n, threshold_nanos=GRANT // 2, seen_entry_id=0)
    insert(RefusalCount, ids, period="minute", starts_at=now - 500 * day, count=1, **whose)
    insert(Consent, ids, organisation=n, days=7, kept_from=earlier - 30 * day)
    for age in (8, 1):
        kept = {"request_id": Sql(f"'kept_{age}_' || n"), "size": 0, "created_at": now - age * day}
        insert(Exchange, ids, organisation=n, **kept)
    insert(Customer, ids, id=n, wallet=n, livemode=False)
    terms = {"threshold_nanos": 1, "amount_nanos": 10**10, "monthly_ceiling_nanos": 10**11, "consented_at": now}
    insert(AutoTopUp, ids, customer=n, state="on", **terms)
    News.objects.bulk_create((News(customer_id=pk, key=uuid.uuid4(), subject="Paid") for pk in ids), batch_size=5000)
    return SimpleNamespace(ids=ids, month=earlier.date().replace(day=1))
