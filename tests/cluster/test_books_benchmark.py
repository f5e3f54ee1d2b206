"""The benchmark builds the gateway's own objects by hand, so a change to them can break it unseen."""

from contextlib import closing

from tests.benchmarks import books
from tests.support.cluster import Cluster


def test_the_benchmark_settles_requests_by_both_paths_and_the_books_balance(
    tmp_path, monkeypatch, own_postgres, own_redis
):
    monkeypatch.setattr(books, "ROUNDS", 1)
    with closing(Cluster(tmp_path, own_postgres, own_redis)) as cluster:
        books.measure({100: cluster}, pause=False)
        settled = cluster.sql("SELECT DISTINCT response_id = 'benchmark' FROM usage_receipt WHERE NOT rolled_up")
        assert sorted(settled) == [(False,), (True,)]
        assert cluster.audit().returncode == 0
