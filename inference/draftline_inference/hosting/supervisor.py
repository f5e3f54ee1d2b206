"""The supervisor: join a pool, start the engine, watch it and send heartbeats, drain, stop it, leave.

For a roll-out, or after the engine has died or hung, the steps from starting it to stopping it are repeated.
`draftline worker` and `draftline up` both run their engine through it.
"""

import asyncio
import math
import signal
import tempfile
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from draftline_inference.core.errors import InferenceError
from draftline_inference.core.ports import claim_port
from draftline_inference.hosting import address, gpus
from draftline_inference.hosting.drafter_swap import DrafterSwap
from draftline_inference.hosting.engine_client import EngineClient
from draftline_inference.hosting.launch import NO_KEY, Launch, SupervisorOptions
from draftline_inference.hosting.link import RETRY_SECONDS, HttpLink, PoolLink, say
from draftline_inference.hosting.messages import Assignment, DrafterReport
from draftline_inference.hosting.metrics import MetricsReader, load_in
from draftline_inference.hosting.process import EngineProcess
from draftline_inference.vllm_plugin.draftline_vllm.keys import own_key

SUSPECT_SECONDS = 15  # an engine that has not been healthy for this long gets no new traffic
UNHEALTHY_SECONDS = 60  # and after this long it is killed
LEAST_START_SECONDS = 600  # a restart may take this long, or three times as long as the first start
MOST_RESTARTS, RESTART_MEMORY_SECONDS = 3, 3600
STOP_SECONDS = 10  # between asking the engine to stop and killing it
# A gateway's catalogue is at most a second old, and it reports what it sent within another.
GATEWAYS_KNOW_SECONDS = 2.25
_HEALTH_SECONDS = 1
_POLL_SECONDS = 0.25
_START_POLL_SECONDS = 0.1
_FAREWELL_SECONDS = 2


def run(launch: Launch, options: SupervisorOptions) -> int:
    """Supervise from the main thread until a signal. Returns the exit status: 0, or 1 after printing the cause."""

    async def supervise() -> None:
        link = HttpLink(launch, options.join_url, options.advertise) if options.join_url else None
        supervisor = Supervisor(launch, options, link)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, supervisor.stop)
        await supervisor.run()

    try:
        asyncio.run(supervise())
    except InferenceError as error:
        say(" ".join(str(error).split()))
        return 1
    return 0


class EngineFailed(InferenceError):
    """The engine died or hung. If a new drafter has yet to pass a test, that drafter gets the blame."""

    def __init__(self, message: str, *, is_explained: bool = False) -> None:
        super().__init__(message)
        self.is_explained = is_explained  # the engine has itself printed the cause and the remedy


class Supervisor:
    def __init__(self, launch: Launch, options: SupervisorOptions, link: PoolLink | None) -> None:
        self._launch, self._options, self._link = launch, options, link
        self._client = EngineClient(launch, self._keys)
        self._stop, self._stop_now = asyncio.Event(), asyncio.Event()
        self._engine: EngineProcess | None = None
        self._metrics, self._first_health = MetricsReader(), ""
        self._has_served, self._is_healthy, self._healthy_at = False, False, -math.inf
        self._ready_file = _ReadyFile(options.ready_file)
        self._restarted_at: list[float] = []
        self._start_seconds = math.inf  # a first start has no limit: it may be a long download
        self._swap = DrafterSwap()
        self._preparing: tuple[Assignment, asyncio.Task[None]] | None = None

    async def run(self) -> None:
        """Run until `stop`. Raises InferenceError if the worker cannot go on."""
        claim_port(self._launch.host, self._launch.port).close()  # or another server's health would pass for ours
        if self._link:
            await _first_of(self._link.join(), self._stop.wait())
        if self._stop.is_set():
            return
        try:
            if not self._keys():
                raise InferenceError(NO_KEY.format(host=self._launch.host or "every address"))
            if self._link and self._launch.with_drafter:
                await self._get_current_drafter(self._link)
            while not self._stop.is_set():
                await self._run_engine()
        finally:
            self._stop.set()
            if self._preparing:
                self._preparing[1].cancel()
            if self._link:  # if this is not heard, the record goes silent and is swept
                await _first_of(self._beat(self._link, "left", {}), asyncio.sleep(_FAREWELL_SECONDS))
            self._swap.close()

    def stop(self) -> None:
        """The first call drains and stops the engine. A second stops it at once."""
        (self._stop_now if self._stop.is_set() else self._stop).set()

    def _keys(self) -> list[str]:
        """The keys that the engine accepts: the pool's, or else the worker's own. An empty one lets anyone in."""
        of_pool = self._link.keys if self._link and self._launch.rereads_keys else ()
        keys = [key or own_key() for key in of_pool or [""]]
        return [key for key in keys if key or not self._options.needs_key]

    async def _get_current_drafter(self, link: PoolLink) -> None:
        self._follow_assignment(link)
        if self._swap.wanted:
            fetched = _until(lambda: not self._swap.wanted)
            await _first_of(fetched, self._send_heartbeats(link), self._stop.wait())

    def _follow_assignment(self, link: PoolLink) -> None:
        """Prepare the assigned drafter in the background, in place of any other that is being prepared."""
        self._swap.follow(link.status.drafter)
        wanted = self._swap.wanted
        if self._preparing and (self._preparing[0] != wanted or self._preparing[1].done()):
            self._preparing[1].cancel()
            self._preparing = None
        if wanted and not self._preparing:
            self._preparing = wanted, asyncio.create_task(self._swap.prepare(wanted, self._launch, link.chunk))

    async def _run_engine(self) -> None:
        """Run the engine once: until `stop`, until it fails, or until it is to restart with another drafter."""
        swap = self._swap
        if swap.prepared:
            swap.take_prepared()
            say(f"Starting the engine with {swap.running.name}.")
        self._engine = engine = EngineProcess(swap.running.launch or self._launch, self._keys())
        try:
            await _first_of(self._watch_life(engine), self._watch_health(), self._serve(), self._stop_now.wait())
            engine.ask_to_stop()
            await _first_of(_ended(engine), asyncio.sleep(STOP_SECONDS), self._stop_now.wait())
        except EngineFailed as failure:
            if swap.go_back(str(failure)):
                say(f"{failure} Going back to {swap.running.name}.")
            elif self._may_restart():
                say(f"{failure} Starting it again.")
            else:
                raise
        finally:
            engine.kill()
            self._engine, self._metrics = None, MetricsReader()
            self._has_served, self._is_healthy, self._healthy_at = False, False, -math.inf
            self._ready_file.set(False)

    def _may_restart(self) -> bool:
        """Count a restart, and say whether it is allowed.

        An engine that cannot start, or keeps failing, needs a person or another machine.
        """
        now = time.monotonic()
        self._restarted_at = [*(then for then in self._restarted_at if then > now - RESTART_MEMORY_SECONDS), now]
        return self._has_served and not self._stop.is_set() and len(self._restarted_at) <= MOST_RESTARTS

    async def _watch_life(self, engine: EngineProcess) -> None:
        await _ended(engine)
        if self._stop.is_set():  # systemd, by default, signals the engine along with us
            return
        ended = f"The {self._launch.engine} engine {engine.ending}"
        if self._swap.is_untested:
            raise EngineFailed(f"{ended}. {engine.stderr.last_error()}")
        if self._has_served:
            raise EngineFailed(f"{ended}. Its own messages above say why.")
        cause = engine.stderr.last_error().rstrip(".") or "It gave no reason"
        remedy = "Is there enough memory?" if engine.was_killed else self._launch.remedy_for(cause)
        raise EngineFailed(f"{ended} as it started. {cause}. {remedy}", is_explained=engine.stderr.has_own_message)

    async def _watch_health(self) -> None:
        started_at = time.monotonic()
        while (health := await self._client.get("/health")) is None:
            if time.monotonic() - started_at > self._start_seconds:
                raise EngineFailed(f"The {self._launch.engine} engine was not up after {self._start_seconds:.0f} s.")
            await asyncio.sleep(_START_POLL_SECONDS)
        if self._start_seconds == math.inf:
            self._start_seconds = max(LEAST_START_SECONDS, 3 * (time.monotonic() - started_at))
        self._first_health = health
        self._has_served, self._is_healthy, self._healthy_at = True, True, time.monotonic()
        say(f"The {self._launch.engine} engine is up at {address.local_url(self._launch.host, self._launch.port)}.")
        while time.monotonic() - self._healthy_at < UNHEALTHY_SECONDS:
            await asyncio.sleep(_HEALTH_SECONDS)
            self._pass_on_keys()
            self._is_healthy = await self._client.is_healthy()
            self._show_readiness()
            if self._is_healthy:
                self._healthy_at = time.monotonic()
        raise EngineFailed(f"The {self._launch.engine} engine has failed its health check for {UNHEALTHY_SECONDS} s.")

    def _pass_on_keys(self) -> None:
        if self._engine:
            self._engine.accept(self._keys())

    @property
    def _is_serving(self) -> bool:
        return time.monotonic() - self._healthy_at < SUSPECT_SECONDS

    def _show_readiness(self) -> None:
        """Update the ready file. While the control plane is down its last answer holds, as the worker serves on."""
        is_admitted = self._link is not None and self._link.status.state == "ready"
        self._ready_file.set(is_admitted and self._is_healthy and not self._stop.is_set())

    async def _serve(self) -> None:
        try:
            await _first_of(self._stop.wait(), *([self._send_heartbeats(self._link)] if self._link else []))
        except EngineFailed:  # it has had no traffic
            raise
        except InferenceError:  # it is out of the pool for good, but may still have requests
            await self._drain()
            raise
        if self._stop.is_set():
            await self._drain()

    async def _send_heartbeats(self, link: PoolLink) -> None:
        """Send heartbeats until it is this worker's turn in a roll-out and no request is left to cut short."""
        quiet_at = math.inf
        while True:
            started, is_serving, report = time.monotonic(), self._is_serving, self._swap.report
            heard = await self._beat(link, "serving" if is_serving else "loading", await self._figures())
            status = link.status
            self._show_readiness()
            period = status.heartbeat_seconds if heard else RETRY_SECONDS
            if heard and status.state == "restarting" and report.prepared is not None and self._swap.prepared:
                quiet_at, period = min(quiet_at, time.monotonic() + GATEWAYS_KNOW_SECONDS), _POLL_SECONDS
                if started >= quiet_at and not status.running and not await self._is_busy():
                    return
            else:
                quiet_at = math.inf
                if heard and is_serving:
                    cause = self._swap.note_test(has_passed=status.state == "ready", problem=status.problem)
                    if cause:
                        raise EngineFailed(f"The engine started, but failed its test. {cause}")
            await self._pause(started + period, is_serving, report)

    async def _pause(self, until: float, is_serving: bool, report: DrafterReport) -> None:
        """Wait for the next heartbeat's time, or until there is something new to report."""
        news = _until(lambda: (is_serving, report) != (self._is_serving, self._swap.report))
        await _first_of(asyncio.sleep(until - time.monotonic()), news)

    async def _beat(self, link: PoolLink, state: str, figures: dict[str, float]) -> bool:
        takes_drafters = self._launch.with_drafter is not None
        heard = await link.beat(state, figures, self._swap.report if takes_drafters else None)
        self._pass_on_keys()
        if heard and takes_drafters and not self._stop.is_set():
            self._follow_assignment(link)
        return heard

    async def _drain(self) -> None:
        if not (self._has_served and (seconds := self._options.drain_seconds)):
            return
        say(f"Finishing the running requests, for up to {seconds} s. A second signal stops at once.")
        try:
            async with asyncio.timeout(seconds):
                await (self._leave_pool(self._link) if self._link else self._until_idle())
        except TimeoutError:
            say(f"Stopping after {seconds} s of draining. Any request that still runs will fail.")

    async def _leave_pool(self, link: PoolLink) -> None:
        # Gateways that never hear of our leaving stop sending once we count as silent.
        quiet_at = time.monotonic() + link.status.silent_after_seconds + GATEWAYS_KNOW_SECONDS
        while True:
            if heard := await self._beat(link, "leaving", await self._figures()):
                quiet_at = min(quiet_at, time.monotonic() + GATEWAYS_KNOW_SECONDS)
            # Gateways count what the engine does not: a request on its way in, or an answer on its way out.
            if time.monotonic() >= quiet_at and not (heard and link.status.running):
                is_busy = await self._is_busy()
                if is_busy is False or (is_busy is None and heard):
                    return
            await asyncio.sleep(2 * _POLL_SECONDS)

    async def _until_idle(self) -> None:
        idle_readings = 0
        while idle_readings < 2:  # a request that is being tokenized is not yet counted
            await asyncio.sleep(_POLL_SECONDS)
            idle_readings = 0 if await self._is_busy() else idle_readings + 1

    async def _is_busy(self) -> bool | None:
        """Whether the engine has requests. None if it does not say."""
        load = load_in(await self._client.get("/metrics") or "")
        return any(load.values()) if load else None

    async def _figures(self) -> dict[str, float]:
        metrics = await self._client.get("/metrics") if self._has_served else None
        return self._metrics.read(metrics or "", time.monotonic()) | await gpus.read(self._launch, self._first_health)


class _ReadyFile:
    """A file that exists while the worker is fit for traffic, for an orchestrator's probe."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._is_ready = path, True
        self.set(False)  # this clears what a killed worker left, and tries the path before the model loads

    def set(self, is_ready: bool) -> None:
        if self._path is None or is_ready == self._is_ready:
            return
        try:
            if is_ready:
                self._path.touch()
            else:
                self._path.unlink(missing_ok=True)
                tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise InferenceError(f"Cannot write {self._path}: {error.strerror}. Choose another --ready-file.") from None
        self._is_ready = is_ready


async def _ended(engine: EngineProcess) -> None:
    await _until(lambda: bool(engine.ending))


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110 - it is another process, or several things
        await asyncio.sleep(0.05)


async def _first_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run coroutines until one ends, cancel the others, and raise what any of them raised."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
