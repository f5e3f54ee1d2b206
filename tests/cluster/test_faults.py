from contextlib import closing

import pytest

from tests.cluster import faults
from tests.support.cluster import Cluster


@pytest.mark.timeout(600)
def test_the_books_are_right_after_one_fault_of_each_kind(tmp_path, own_postgres, own_redis):
    with closing(Cluster(tmp_path, own_postgres, own_redis)) as cluster:
        report = faults.run(cluster, len(faults.Faults.KINDS), seed=1)
    assert report["problems"] == []
    assert report["receipts"]["completed"] >= report["received_whole"] > 50
