from contextlib import closing

import pytest

from tests.cluster import fleet
from tests.support import programs
from tests.support.cluster import Cluster
from tests.support.stores import Postgres, Redis

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with (
        closing(Postgres(programs.require(programs.postgres_folder(), "PostgreSQL"))) as postgres,
        closing(Redis(programs.require(programs.redis_server(), "Redis"))) as redis,
        closing(Cluster(tmp_path_factory.mktemp("fleet"), postgres, redis)) as cluster,
    ):
        yield cluster, fleet.start_gateways(cluster)
        assert cluster.audit().returncode == 0


def test_killing_a_worker_loses_only_streams_that_had_begun_and_charges_none_of_them(installation):
    figures = fleet.kill_one_of_three(*installation)
    assert (figures["lost"], figures["charged_beyond_the_whole"], len(figures["seconds_to_eject"])) == (0, 0, 2)
    assert figures["retried"] > 0


def test_a_flood_keeps_nobody_else_waiting_and_overfills_no_worker(installation):
    figures = fleet.flood(*installation)
    assert max(figures["waits"].values()) <= 2
    assert (figures["statuses"], figures["most_running"]) == ({200: 203}, 4)


def test_follow_up_turns_find_their_worker_and_the_load_stays_even(installation):
    figures = fleet.replay(*installation, conversations=120, at_once=40, think_seconds=0.1)
    assert figures["share_on_the_same_worker"] >= 0.9
    assert max(figures["most_requests_over_mean"], figures["most_tokens_over_mean"]) <= 1.25


def test_a_drain_and_a_rolling_restart_of_everything_lose_nothing(installation):
    figures = fleet.drain_and_roll(*installation)
    assert figures.pop("whole") >= 140
    assert figures == {"cut_in_mid_stream": 0, "lost": 0, "charged_beyond_the_whole": 0, "retried": 0}
