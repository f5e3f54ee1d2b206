import pytest

from tests.benchmarks import health
from tests.cluster.faults import installation
from tests.support.calls import Api, answer

pytestmark = pytest.mark.process


def test_readiness_the_status_page_and_new_chats_tell_of_each_fault_of_postgresql(tmp_path):
    with installation(tmp_path) as cluster:
        gateway = cluster.gateway()
        cluster.worker("tiny")
        api = Api(gateway.url, cluster.organisation("Acme", 10**12))
        cluster.wait()
        for name, fault in health.database_faults(cluster.postgres).items():
            assert answer(api.chat()).status == 200
            figures = health.measure(api, fault, session="s" * 32)  # which sends Django to the database
            # The threads that serve chats have their connections already.
            assert figures["chat's status"] == (200 if name == "out of connections" else 503), name
