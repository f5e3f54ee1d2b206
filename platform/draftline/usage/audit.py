"""The audit, which proves on a live system that the books balance.

It takes a batch of wallets at a time, in one snapshot. Each check is one statement for the whole batch, and all sums
are the database's, so memory stays flat.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import Min

from draftline.accounts.models import Organisation
from draftline.usage import retention, totals
from draftline.usage.models import Rollup
from draftline_billing.database import execute, snapshot
from draftline_billing.ledger import statements
from draftline_billing.ledger.credit_lines import RENT_KEY_PREFIX
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import LedgerEntry
from draftline_billing.money import format_usd
from draftline_billing.prices import MS_PER_HOUR
from draftline_billing.reports.audit import Faults, check_payments, check_wallets
from draftline_billing.reports.invoice_audit import check_invoices

MAX_FAULTS = 1000
# A batch's limits, in wallets and in ledger entries. Its snapshot delays PostgreSQL's vacuum and SQLite's checkpoint.
BATCH_WALLETS, BATCH_ENTRIES = 500, 100_000


@dataclass
class AuditResult:
    wallets: int = 0
    faults: list[str] = field(default_factory=list)


def check_books() -> AuditResult:
    result, last_id = AuditResult(), 0
    while len(result.faults) < MAX_FAULTS:
        with snapshot():
            if not (batch := _batch_after(last_id)):
                break
            if len(batch) == BATCH_WALLETS and connection.vendor == "postgresql":
                # These wallets are small. PostgreSQL would read whole tables to join them, again for every batch.
                execute("SET LOCAL enable_hashjoin = off")
                execute("SET LOCAL enable_mergejoin = off")
            first_id, last_id, since = batch[0], batch[-1], retention.kept_from()
            faults = [
                *check_wallets(first_id, last_id),
                *check_payments(first_id, last_id),
                *check_invoices(first_id, last_id),
                *_check_rent(first_id, last_id),
                *_check_charges(first_id, last_id, since),
                *_check_batches(first_id, last_id, since),
                *_check_rollups(first_id, last_id, since),
                *_check_all_time(first_id, last_id),
                *_check_months(first_id, last_id, since),
            ]
        result.wallets += len(batch)
        owners = {it.wallet_id: it for it in Organisation.objects.filter(wallet__in={pk for pk, _ in faults})}
        for wallet_id, fault in sorted(faults, key=lambda each: each[0])[: MAX_FAULTS - len(result.faults)]:
            result.faults.append(f"{owners.get(wallet_id, f'wallet {wallet_id}')}: {fault}")
    return result


def _batch_after(wallet_id: int) -> list[int]:
    """The ids of the next batch. The wallet whose entries pass the limit is the last one in it."""
    ids = execute("SELECT id FROM billing_wallet WHERE id > %s ORDER BY id LIMIT %s", wallet_id, BATCH_WALLETS)
    filling = "SELECT wallet_id FROM billing_ledgerentry WHERE wallet_id > %s ORDER BY wallet_id LIMIT 1 OFFSET %s"
    last = execute(filling, wallet_id, BATCH_ENTRIES) if ids else []
    return [each for (each,) in ids if not last or each <= last[0][0]]


def _check_rent(first_id: int, last_id: int) -> Faults:
    """Each rented hour cost its time at its price and has its ledger entry. There is no other rent."""
    hours = """
        SELECT org.wallet_id, hour.id, gpu_ms, price_nanos, cost_nanos, -COALESCE(entry.amount_nanos, 0)
        FROM accounts_organisation AS org JOIN fleet_rentedhour AS hour ON hour.organisation_id = org.id
        LEFT JOIN billing_ledgerentry AS entry ON idempotency_key = %s || CAST(hour.id AS TEXT)
            AND entry.wallet_id = org.wallet_id AND entry.created_at = charged_at
        WHERE org.wallet_id BETWEEN %s AND %s AND charged_at IS NOT NULL
    """
    unexplained = dict[int, int](
        execute("SELECT id, rent_nanos FROM billing_wallet WHERE id BETWEEN %s AND %s", first_id, last_id)
    )
    for wallet_id, pk, gpu_ms, price_nanos, cost_nanos, charge_nanos in execute(
        hours, RENT_KEY_PREFIX, first_id, last_id
    ):
        unexplained[wallet_id] -= cost_nanos
        if not gpu_ms * price_nanos // MS_PER_HOUR == cost_nanos == charge_nanos:
            yield wallet_id, f"rented hour {pk} was not charged its time at its price"
    for wallet_id, nanos in unexplained.items():
        if nanos:
            yield wallet_id, f"the total rent and the rented hours differ by {format_usd(nanos)}"


def _check_charges(first_id: int, last_id: int, since: datetime) -> Faults:
    """Each charged request has one ledger entry of its cost, and each such entry a request."""
    uncharged = """
        SELECT org.wallet_id, MIN(request_id)
        FROM accounts_organisation AS org JOIN usage_receipt AS receipt ON organisation_id = org.id
        WHERE org.wallet_id BETWEEN %s AND %s AND settled_at >= %s AND cost_nanos > 0 AND NOT EXISTS (
            SELECT 1 FROM billing_ledgerentry AS entry
            WHERE idempotency_key = %s || receipt.request_id AND entry.wallet_id = org.wallet_id
                AND kind = 'charge' AND amount_nanos = -receipt.cost_nanos
        ) GROUP BY org.wallet_id
    """
    for wallet_id, request_id in execute(uncharged, first_id, last_id, since, CHARGE_KEY_PREFIX):
        yield wallet_id, f"request {request_id} has no charge equal to its cost"

    orphans = """
        SELECT org.wallet_id, MIN(idempotency_key)
        FROM accounts_organisation AS org JOIN billing_ledgerentry AS entry ON entry.wallet_id = org.wallet_id
        WHERE org.wallet_id BETWEEN %s AND %s AND entry.created_at >= %s AND kind = 'charge' AND NOT EXISTS (
            SELECT 1 FROM usage_receipt
            WHERE request_id = SUBSTR(entry.idempotency_key, %s) AND organisation_id = org.id AND cost_nanos > 0
        ) GROUP BY org.wallet_id
    """
    for wallet_id, key in execute(orphans, first_id, last_id, since, len(CHARGE_KEY_PREFIX) + 1):
        yield wallet_id, f"ledger entry {key} has no charged request"


def _check_batches(first_id: int, last_id: int, since: datetime) -> Faults:
    """Each batch of requests that has ended has a receipt for each completed line, and cost what those did."""
    differing = """
        SELECT wallet_id, public_id, completed, COUNT(receipt.id), batch.cost_nanos, SUM(receipt.cost_nanos)
        FROM accounts_organisation AS org JOIN batches_batch AS batch ON batch.organisation_id = org.id
        LEFT JOIN usage_receipt AS receipt ON receipt.organisation_id = org.id
            AND NOT (batch_id = '') AND batch_id = public_id AND outcome = 'completed'
        WHERE wallet_id BETWEEN %s AND %s AND ended_at IS NOT NULL AND batch.created_at >= %s
        GROUP BY wallet_id, public_id, completed, batch.cost_nanos
        HAVING COUNT(receipt.id) <> completed OR COALESCE(SUM(receipt.cost_nanos), 0) <> batch.cost_nanos
        LIMIT %s
    """
    for wallet_id, batch_id, lines, receipts, nanos, paid in execute(differing, first_id, last_id, since, MAX_FAULTS):
        claimed, found = f"{lines} for {format_usd(nanos)}", f"{receipts} for {format_usd(_sum([paid]))}"
        yield wallet_id, f"the completed lines of {batch_id} are {claimed}, but their receipts are {found}"


def _check_rollups(first_id: int, last_id: int, since: datetime) -> Faults:
    """Each cell of the roll-ups has receipts, and sums to what they do."""
    # Floats summed in two orders need not agree to the last bit.
    copied = [name for name in totals.RECEIPT_SUMS if name != "decode_ms"]
    sums = ["requests", "errors", *copied]
    dialect: Any = connection.ops
    for period in Rollup.Period:
        start, start_values = dialect.datetime_trunc_sql(period.value, "settled_at", (), "UTC")
        # A cell has no drafter: during an upgrade, a job that knows of none may roll up receipts that name one.
        differing = f"""
            SELECT wallet_id, MIN(start) FROM (
                SELECT wallet_id, start FROM (
                    SELECT wallet_id, {start} AS start, key_id, model, pool, 1 AS requests,
                        CASE WHEN outcome IN %s THEN 1 ELSE 0 END AS errors, {", ".join(copied)}
                    FROM accounts_organisation AS org JOIN usage_receipt ON organisation_id = org.id
                    WHERE wallet_id BETWEEN %s AND %s AND rolled_up AND settled_at >= %s AND outcome <> 'deferred'
                    UNION ALL
                    SELECT wallet_id, starts_at, key_id, model, pool, {", ".join(f"-{name}" for name in sums)}
                    FROM accounts_organisation AS org JOIN usage_rollup ON organisation_id = org.id
                    WHERE wallet_id BETWEEN %s AND %s AND period = %s AND starts_at >= %s
                ) AS sides
                GROUP BY wallet_id, start, key_id, model, pool
                HAVING MAX(requests) < 1 OR {" OR ".join(f"SUM({name}) <> 0" for name in sums)}
            ) AS cells GROUP BY wallet_id
        """
        values = (totals.ERROR_OUTCOMES, first_id, last_id, since, first_id, last_id, period.value, since)
        for wallet_id, starts_at in execute(differing, *start_values, *values):
            yield wallet_id, f"the roll-up of the {period} from {str(starts_at)[:16]} differs from its requests"


def _check_all_time(first_id: int, last_id: int) -> Faults:
    """Compare all usage with the total spent, which works even for the days whose receipts are gone."""
    spent = """
        SELECT wallet_id, spent_nanos,
            (SELECT SUM(cost_nanos) FROM usage_rollup WHERE organisation_id = org.id AND period = 'day'),
            (SELECT SUM(cost_nanos) FROM usage_receipt WHERE organisation_id = org.id AND NOT rolled_up)
        FROM accounts_organisation AS org JOIN billing_wallet AS wallet ON wallet.id = wallet_id
        WHERE wallet_id BETWEEN %s AND %s
    """
    for wallet_id, spent_nanos, *usage in execute(spent, first_id, last_id):
        if (used_nanos := _sum(usage)) != spent_nanos:
            yield wallet_id, f"the total spent is {format_usd(spent_nanos)}, but usage sums to {format_usd(used_nanos)}"


def _check_months(first_id: int, last_id: int, since: datetime) -> Faults:
    """Compare the sums that statements are made from, and the issued statements, with the ledger."""
    # As in `statements.read`, a month is cut by ids, and its charges are what the other entries leave unexplained.
    last_before = """(
        SELECT id FROM billing_ledgerentry WHERE wallet_id = org.wallet_id AND created_at < %s
        ORDER BY created_at DESC, id DESC LIMIT 1
    )"""
    figures = f"""
        SELECT org.wallet_id, issued.charges_nanos, issued.closing_nanos,
            COALESCE(opening.balance_after_nanos, 0), COALESCE(closing.balance_after_nanos, 0),
            (SELECT SUM(amount_nanos) FROM billing_ledgerentry WHERE wallet_id = org.wallet_id
                AND NOT (kind = 'charge') AND id > COALESCE(opening.id, 0) AND id <= closing.id),
            (SELECT SUM(cost_nanos) FROM usage_monthlycharge WHERE organisation_id = org.id AND month = %s),
            (SELECT SUM(cost_nanos) FROM usage_receipt
             WHERE organisation_id = org.id AND NOT rolled_up AND settled_at >= %s AND settled_at < %s)
        FROM accounts_organisation AS org
        LEFT JOIN billing_ledgerentry AS opening ON opening.id = {last_before}
        LEFT JOIN billing_ledgerentry AS closing ON closing.id = {last_before}
        LEFT JOIN statements_issued AS issued ON issued.organisation_id = org.id AND issued.month = %s
        WHERE org.wallet_id BETWEEN %s AND %s
    """
    entries = LedgerEntry.objects.filter(wallet__gte=first_id, wallet__lte=last_id)
    for month in statements.months_since(entries.aggregate(first=Min("created_at"))["first"]):
        start, end = statements.bounds(month)
        rows = execute(figures, month, start, end, start, end, month, first_id, last_id)
        for wallet_id, issued_charges, issued_closing, opening, closing, others, *lines in rows:
            charges, itemised = opening + int(others or 0) - closing, _sum(lines)
            # Receipts that were deleted before statements were itemised are in no line.
            if itemised > charges or (start >= since and itemised < charges):
                yield wallet_id, f"the lines of {month:%Y-%m} sum to {format_usd(itemised)}, not {format_usd(charges)}"
            if issued_charges is not None and (issued_charges, issued_closing) != (charges, closing):
                yield wallet_id, f"the statement that was issued for {month:%Y-%m} differs from the ledger"


def _sum(sums: list[int | None]) -> int:
    """Add up SQL sums, of which one over no rows is null."""
    return sum(int(each or 0) for each in sums)
