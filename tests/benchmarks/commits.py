"""How many transactions PostgreSQL committed to its log between two marks, and how long they took."""

import subprocess
from typing import NamedTuple

from tests.support.scraping import scrape

# The log is kept to be read back, and no checkpoint falls in one round and not in another.
POSTGRES_SETTINGS = {"track_wal_io_timing": "on", "wal_keep_size": "1GB", "checkpoint_timeout": "1h"}


class Mark(NamedTuple):
    position: str
    transactions: float  # of the gateway's committer, from the first statement to the end of the commit
    transaction_seconds: float


def mark(cluster, gateway):
    figure = scrape(gateway.url)
    [(position,)] = cluster.sql("SELECT pg_current_wal_flush_lsn()::text")
    return Mark(position, *(figure(f"draftline_commit_seconds_{part}") for part in ("count", "sum")))


def since(before, cluster, gateway):
    after = mark(cluster, gateway)
    # The statistics count read-only transactions as commits too, so the log itself is asked.
    postgres = cluster.postgres
    command = [postgres.programs / "pg_waldump", "--path", postgres.folder / "data/pg_wal", "--rmgr", "Transaction"]
    records = subprocess.check_output([*command, "--start", before.position, "--end", after.position], text=True)
    seconds = after.transaction_seconds - before.transaction_seconds
    return {
        "commits": records.count("desc: COMMIT"),
        "transaction_ms": 1000 * seconds / (after.transactions - before.transactions),
    }


def sync_ms(cluster):
    """The mean time of a sync to disk so far, as PostgreSQL 15 to 17 keep it."""
    return cluster.sql("SELECT wal_sync_time / wal_sync FROM pg_stat_wal")[0][0]
