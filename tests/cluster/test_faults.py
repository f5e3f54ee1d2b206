import pytest

from tests.cluster import faults

pytestmark = pytest.mark.process


@pytest.mark.timeout(600)
@pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=pytest.mark.repeat)], ids=["direct", "pgbouncer"])
def test_the_books_are_right_after_one_fault_of_each_kind(tmp_path, pooled):
    """The full disk is left out where no file system can be mounted."""
    with faults.installation(tmp_path, pooled=pooled) as cluster:
        kinds = faults.kinds_for(cluster)
        report = faults.run(cluster, len(kinds), seed=1, replicas=2)
    assert report["faults"] == dict.fromkeys(kinds, 1)
    assert report["problems"] == []
    assert report["receipts"]["completed"] >= report["received_whole"] > 50
