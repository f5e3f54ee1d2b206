"""A worker's passes have the cores to themselves."""

import asyncio
from pathlib import Path

import pytest
import torch

from draftline_inference.worker.server import WorkerServer
from tests.support.waiting import wait_until

THREADS = Path("/proc/self/task")


def threads():
    return set(THREADS.iterdir())


@pytest.mark.skipif(not THREADS.is_dir(), reason="only Linux lists a process's threads there")
def test_the_threads_that_helped_to_load_a_worker_end(tiny_model, monkeypatch):
    if not tiny_model.target.kernels.native:
        pytest.skip("the kernels are not built")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)

    def load():
        before = threads()
        tiny_model.target.head(torch.zeros(1, tiny_model.target.config.hidden_size))
        helpers = threads() - before
        assert helpers

        async def start():
            WorkerServer(tiny_model, "tiny", 1, list, None)._engine.stop()

        asyncio.run(start())
        wait_until(lambda: not helpers & threads(), "OpenMP's threads to end", seconds=5)

    asyncio.run(asyncio.to_thread(load))  # a new thread, which has no helpers yet
