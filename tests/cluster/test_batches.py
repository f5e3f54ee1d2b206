"""The benchmark's large batch in small, with its leases cut short."""

from contextlib import closing

from tests.benchmarks import large_batch
from tests.support.cluster import Cluster

LINES = 1500


def test_every_line_is_answered_once_and_charged_once_when_each_part_is_killed(tmp_path, own_postgres, own_redis):
    with closing(Cluster(tmp_path, own_postgres, own_redis)) as cluster:
        site, requests = large_batch.Installation(cluster), large_batch.requests_of(LINES)

        def end_every_lease():
            """It spares the wait, and is harsher: those who are alive lose theirs too."""
            leased = "request_id <> '' AND state IN ('open', 'answered')"
            for table, column, which in (("billing_hold", "lease_ends_at", "TRUE"), ("batches_line", "due_at", leased)):
                unlocked = f"SELECT id FROM {table} WHERE {which} FOR UPDATE SKIP LOCKED"
                cluster.sql(f"UPDATE {table} SET {column} = now() WHERE id IN ({unlocked})")
            cluster.sql("DELETE FROM notices_joblease")

        site.submit(requests)
        site.kill_each_part(LINES, end_every_lease)
        assert list(site.problems(requests)) == []
        assert cluster.sql("SELECT count(*) FROM usage_receipt WHERE outcome <> 'completed'") > [(0,)]
