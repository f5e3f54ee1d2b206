from datetime import timedelta

import pytest

from draftline.core.errors import DraftlineError
from draftline.fleet import load
from draftline.fleet.workers import controls
from draftline.reports import margins
from tests.support.calls import answer


def test_a_worker_is_not_drained_while_a_gateway_may_have_a_request_that_it_has_not_reported(worker, monkeypatch):
    controls.drain(worker.row, None)
    for moment, status in ((timedelta(seconds=2), "draining"), (timedelta(seconds=3), "drained")):
        monkeypatch.setattr(load.timezone, "now", lambda moment=moment: worker.row.drained_at + moment)
        assert load.FleetLoad().status(worker.row) == status


def test_a_drain_is_over_only_when_a_gateways_last_stream_has_ended_and_is_charged(api, worker, monkeypatch):
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    controls.drain(worker.row, None)
    with pytest.raises(DraftlineError, match="with 1 running"):
        controls.wait_until_drained(worker.row, timeout_seconds=0)
    worker.script.resume.set()
    assert answer(running).text == "word " * 12
    monkeypatch.setattr(load, "UNSEEN_FOR", timedelta())  # it has passed
    controls.wait_until_drained(worker.row, timeout_seconds=30)
    assert [(each.pool, each.revenue_nanos) for each in margins.report().pools] == [("main", 34_000)]
