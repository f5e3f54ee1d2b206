"""How many transactions PostgreSQL committed to its log between two marks, and how long it took to sync them."""

import subprocess
import time
from typing import NamedTuple

from tests.support.scraping import scrape
from tests.support.waiting import wait_until

# The log is kept to be read back, and no checkpoint falls in one round and not in another.
POSTGRES_SETTINGS = {"track_wal_io_timing": "on", "wal_keep_size": "1GB", "checkpoint_timeout": "1h"}


class Mark(NamedTuple):
    position: str
    logged_bytes: int
    reported_bytes: int
    syncs: int
    sync_ms: float
    transactions: float = 0  # of the gateway's committer, from the first statement to the end of the commit
    transaction_seconds: float = 0


def mark(cluster, gateway):
    time.sleep(10.5)  # the committer's connection is now idle, and an idle one reports its statistics after 10 s
    figure = scrape(gateway.url)
    count, seconds = (figure(f"draftline_commit_seconds_{part}") for part in ("count", "sum"))
    return _read(cluster)._replace(transactions=count, transaction_seconds=seconds)


def since(before, cluster, gateway):
    after = mark(cluster, gateway)
    # Page headers and padding are logged but not reported. Any more than that, and a connection is yet to report.
    enough = before.reported_bytes + 0.9 * (after.logged_bytes - before.logged_bytes)
    wait_until(lambda: _read(cluster).reported_bytes >= enough, "PostgreSQL's statistics")
    reported = _read(cluster)
    # The statistics count read-only transactions as commits too, so the log itself is asked.
    postgres = cluster.postgres
    command = [postgres.programs / "pg_waldump", "--path", postgres.folder / "data/pg_wal", "--rmgr", "Transaction"]
    records = subprocess.check_output([*command, "--start", before.position, "--end", after.position], text=True)
    return {
        "commits": records.count("desc: COMMIT"),
        "transaction_ms": 1000
        * (after.transaction_seconds - before.transaction_seconds)
        / (after.transactions - before.transactions),
        "syncs": reported.syncs - before.syncs,
        "sync_ms": reported.sync_ms - before.sync_ms,
    }


def _read(cluster):
    """As PostgreSQL 15 to 17 keep them."""
    [row] = cluster.sql("""
        SELECT pg_current_wal_flush_lsn()::text, (pg_current_wal_flush_lsn() - '0/0')::bigint, wal_bytes::bigint,
            wal_sync, wal_sync_time FROM pg_stat_wal""")
    return Mark(*row)
