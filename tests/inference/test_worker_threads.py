"""A worker's passes have the cores to themselves."""

import asyncio
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import torch

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.worker import async_engine
from draftline_inference.worker.errors import ApiError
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


@asynccontextmanager
async def engine_that_waits(model):
    """An engine that takes a step only for each release of the semaphore."""
    engine, allowed = Engine(model), threading.Semaphore(0)
    step = engine.step
    engine.step = lambda: step() if allowed.acquire(timeout=0.01) else {}
    running = async_engine.AsyncEngine(engine)
    try:
        async with asyncio.timeout(30):
            yield running, allowed
    finally:
        running.stop()
        running.join()


def counting(running, max_tokens, choices=1):
    request = Request([5, 6, 7], GREEDY, max_tokens, speculate=False)
    return (step.completion_tokens async for _, step in running.generate([request] * choices))


async def until_generated(running, tokens):
    await asyncio.to_thread(wait_until, lambda: running.load.stats.generated >= tokens, "the steps")
    await asyncio.sleep(0.02)


def test_quick_steps_do_not_wait_for_a_slow_one_after_them(tiny_model):
    async def main():
        async with engine_that_waits(tiny_model) as (running, allowed):
            counts = counting(running, 20)
            allowed.release(4)
            return [await anext(counts) for _ in range(4)]

    assert asyncio.run(main()) == [1, 2, 3, 4]


def test_only_an_answers_first_and_last_steps_wake_a_loop_that_will_soon_look(tiny_model, monkeypatch):
    monkeypatch.setattr(async_engine, "_LONGEST_HOLD_SECONDS", 600)

    async def main():
        async with engine_that_waits(tiny_model) as (running, allowed):
            for _ in range(2):  # the second begins while the first one's timer is set
                counts, before = counting(running, 4), running.load.stats.generated
                allowed.release()
                assert await anext(counts) == 1
                second = asyncio.ensure_future(anext(counts))
                allowed.release(2)
                await until_generated(running, before + 3)
                assert not second.done()
                allowed.release()
                assert [await second, *[count async for count in counts]] == [2, 3, 4]
                await asyncio.to_thread(wait_until, lambda: not running.load.running, "the answer to end")

    asyncio.run(main())


def test_several_answers_steps_are_held_too_and_a_stop_sends_them_before_its_error(tiny_model, monkeypatch):
    monkeypatch.setattr(async_engine, "_LONGEST_HOLD_SECONDS", 600)

    async def main():
        async with engine_that_waits(tiny_model) as (running, allowed):
            counts = counting(running, 20, choices=2)
            first = asyncio.ensure_future(anext(counts))
            await asyncio.to_thread(wait_until, lambda: running.load.waiting, "the choices to arrive")
            allowed.release()
            wait_until(lambda: running.load.stats.generated == 2, "both to ask for the loop before it runs")
            assert [await first, await anext(counts)] == [1, 1]
            second = asyncio.ensure_future(anext(counts))
            allowed.release()
            await until_generated(running, 4)
            assert not second.done()
            running.stop()
            assert [await second, await anext(counts)] == [2, 2]
            with pytest.raises(ApiError, match="stopped"):
                await anext(counts)

    asyncio.run(main())
