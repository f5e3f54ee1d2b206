import asyncio
import time

from draftline.gateway import lull
from draftline.gateway.lull import Lull


def test_bookkeeping_waits_for_a_burst_to_end_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(lull, "QUIET_SECONDS", 3600)
    monkeypatch.setattr(lull, "MOST_WAIT_SECONDS", 0.05)

    async def story():
        gateway, began = Lull(), time.monotonic()
        gateway.note_live_request()
        cancelled, other = (asyncio.create_task(gateway.wait()) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait_for(other, 10)
        assert time.monotonic() - began >= 0.05

    asyncio.run(story())
