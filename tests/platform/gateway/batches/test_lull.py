"""When lines' bookkeeping goes ahead, on a simulated clock."""

import asyncio
from types import SimpleNamespace

import pytest

from draftline.gateway import lull


@pytest.mark.parametrize(
    ("idle_seconds", "is_busy", "waited_seconds"),
    [(60, False, 0), (5, False, 0.5), (0, False, 0.5), (0, True, 1)],
    ids=["no live traffic", "some lately", "a burst", "never quiet"],
)
def test_lines_wait_to_share_their_commits_only_beside_live_traffic(monkeypatch, idle_seconds, is_busy, waited_seconds):
    clock, gate = SimpleNamespace(now=0.0, monotonic=lambda: clock.now), lull.Lull()

    async def sleep(seconds):
        clock.now += seconds
        if is_busy:
            gate.note_live_request()

    monkeypatch.setattr(lull, "time", clock)
    monkeypatch.setattr(lull, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    monkeypatch.setattr(lull, "GATHER_SECONDS", 0.5)
    gate.note_live_request()
    clock.now += idle_seconds
    asyncio.run(gate.wait())
    assert clock.now - idle_seconds == waited_seconds
