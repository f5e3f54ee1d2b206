"""A worker's life: join, start the engine, watch it and send heartbeats, drain, stop it, leave.

For a roll-out, or after the engine has died or hung, the steps from starting it to stopping it are gone through again.
"""

import asyncio
import math
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any

import aiohttp

from draftline_inference.errors import InferenceError
from draftline_inference.hosting import address, gpus
from draftline_inference.hosting.changeover import LEAST_START_SECONDS, Changeover
from draftline_inference.hosting.engine_client import EngineClient
from draftline_inference.hosting.launch import NO_KEY, Launch, Terms
from draftline_inference.hosting.membership import RETRY_SECONDS, Membership, Standing, say
from draftline_inference.hosting.meter import Meter, load_in
from draftline_inference.hosting.orders import Report
from draftline_inference.hosting.preparing import Preparer
from draftline_inference.hosting.process import EngineProcess
from draftline_inference.hosting.readiness import ReadyFile
from draftline_inference.vllm.plugin.draftline_vllm.keys import own_key
from draftline_inference.worker.port import claim_port

SUSPECT_SECONDS = 15  # an engine that has not been healthy for this long gets no new traffic
UNHEALTHY_SECONDS = 60  # and after this long it is killed
MOST_RESTARTS, RESTART_MEMORY_SECONDS = 3, 3600
STOP_SECONDS = 10  # between asking the engine to stop and killing it
# A gateway's catalogue is at most a second old, and it reports what it sent within another.
GATEWAYS_KNOW_SECONDS = 2.25
_HEALTH_SECONDS = 1
_POLL_SECONDS = 0.25
_FAREWELL_SECONDS = 2


def run(launch: Launch, terms: Terms) -> int:
    """Returns the exit status: 0 after a signal, or 1 after printing the cause. Call it from the main thread."""

    async def supervise() -> None:
        # A new connection each time: servers close idle ones at about the pace of our heartbeats.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
            membership = Membership(session, launch, terms.join_url, terms.advertise) if terms.join_url else None
            with closing(Changeover()) as changeover:
                await _Supervisor(launch, terms, session, membership, changeover).live()

    try:
        asyncio.run(supervise())
    except InferenceError as error:
        say(" ".join(str(error).split()))
        return 1
    return 0


class _EngineFailed(InferenceError):
    """If a new drafter is on trial, it gets the blame."""


class _Supervisor:
    def __init__(
        self,
        launch: Launch,
        terms: Terms,
        session: aiohttp.ClientSession,
        membership: Membership | None,
        changeover: Changeover,
    ) -> None:
        self._launch, self._terms, self._membership = launch, terms, membership
        self._client = EngineClient(session, launch, self._keys)
        self._has_served, self._stop, self._stop_now = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._meter, self._first_health = Meter(), ""
        self._ready_file, self._is_healthy, self._healthy_at = ReadyFile(terms.ready_file), False, -math.inf
        self._engine: EngineProcess | None = None
        self._restarted_at: list[float] = []
        self._start_seconds = math.inf  # a first start has no limit: it may be a long download
        self._changeover = changeover
        self._preparer = Preparer(launch, membership, changeover) if membership and launch.with_drafter else None

    async def live(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        claim_port(self._launch.host, self._launch.port).close()  # or another server's health would pass for ours
        if self._membership:
            await _first_of(self._membership.join(), self._stop.wait())
        if self._stop.is_set():
            return
        try:
            if not self._keys():
                raise InferenceError(NO_KEY.format(host=self._launch.host or "every address"))
            if self._membership and self._preparer:
                await self._get_current_drafter(self._membership, self._preparer)
            while not self._stop.is_set():
                await self._run_engine()
        finally:
            self._ready_file.set(False)
            if self._membership:  # if this is not heard, the record goes silent and is swept
                await _first_of(self._beat(self._membership, "left", {}), asyncio.sleep(_FAREWELL_SECONDS))

    def _on_signal(self) -> None:
        (self._stop_now if self._stop.is_set() else self._stop).set()

    def _keys(self) -> list[str]:
        """The pool's, or else the worker's own. An empty one lets anyone in."""
        of_pool = self._membership.keys if self._membership and self._launch.rereads_keys else ()
        keys = [key or own_key() for key in of_pool or [""]]
        return [key for key in keys if key or not self._terms.needs_key]

    async def _get_current_drafter(self, membership: Membership, preparer: Preparer) -> None:
        preparer.follow()
        if self._changeover.wanted:
            fetched = _until(lambda: not self._changeover.wanted)
            await _first_of(fetched, self._send_heartbeats(membership), self._stop.wait())

    async def _run_engine(self) -> None:
        """Until a signal, or until it is to run with another drafter."""
        changeover = self._changeover
        if changeover.prepared:
            changeover.take_prepared()
            say(f"Starting the engine with {changeover.running.name}.")
        launch = self._preparer.launch if self._preparer else self._launch
        try:
            await self._host(EngineProcess(launch, self._keys()))
        except _EngineFailed as failure:
            if changeover.go_back(str(failure)):
                say(f"{failure} Going back to {changeover.running.name}.")
            elif self._may_restart():
                say(f"{failure} Starting it again.")
            else:
                raise
        finally:
            self._has_served.clear()
            self._meter, self._is_healthy, self._healthy_at = Meter(), False, -math.inf
            self._ready_file.set(False)

    def _may_restart(self) -> bool:
        """One that cannot start, or keeps failing, needs a person or another machine."""
        now = time.monotonic()
        self._restarted_at = [*(then for then in self._restarted_at if then > now - RESTART_MEMORY_SECONDS), now]
        is_wanted = self._terms.restarts and not self._stop.is_set()
        return is_wanted and self._has_served.is_set() and len(self._restarted_at) <= MOST_RESTARTS

    async def _host(self, engine: EngineProcess) -> None:
        self._engine = engine
        try:
            await _first_of(self._watch_life(engine), self._watch_health(), self._serve(), self._stop_now.wait())
            engine.ask_to_stop()
            await _first_of(_ended(engine), asyncio.sleep(STOP_SECONDS), self._stop_now.wait())
        finally:
            self._engine = None
            engine.kill()

    async def _watch_life(self, engine: EngineProcess) -> None:
        await _ended(engine)
        if self._stop.is_set():  # systemd, by default, signals the engine along with us
            return
        ended = f"The {self._launch.engine} engine {engine.ending}"
        if self._changeover.is_on_trial:
            raise _EngineFailed(f"{ended}. {engine.last_words}")
        if self._has_served.is_set():
            raise _EngineFailed(f"{ended}. Its own messages above say why.")
        cause = engine.last_words.rstrip(".") or "It gave no reason"
        raise _EngineFailed(f"{ended} as it started. {cause}. {self._launch.remedy_for(cause)}")

    async def _watch_health(self) -> None:
        started_at = time.monotonic()
        while (health := await self._client.get("/health")) is None:
            if time.monotonic() - started_at > self._start_seconds:
                raise _EngineFailed(f"The {self._launch.engine} engine was not up after {self._start_seconds:.0f} s.")
            await asyncio.sleep(_POLL_SECONDS)
        if self._start_seconds == math.inf:
            self._start_seconds = max(LEAST_START_SECONDS, 3 * (time.monotonic() - started_at))
        self._first_health, self._is_healthy, self._healthy_at = health, True, time.monotonic()
        self._has_served.set()
        say(f"The {self._launch.engine} engine is up at {address.local_url(self._launch)}.")
        while time.monotonic() - self._healthy_at < UNHEALTHY_SECONDS:
            await asyncio.sleep(_HEALTH_SECONDS)
            self._pass_on_keys()
            self._is_healthy = await self._client.is_healthy()
            self._show_readiness()
            if self._is_healthy:
                self._healthy_at = time.monotonic()
        raise _EngineFailed(f"The {self._launch.engine} engine has failed its health check for {UNHEALTHY_SECONDS} s.")

    def _pass_on_keys(self) -> None:
        if self._engine:
            self._engine.accept(self._keys())

    @property
    def _is_serving(self) -> bool:
        return time.monotonic() - self._healthy_at < SUSPECT_SECONDS

    def _show_readiness(self) -> None:
        """The last standing holds while the control plane is down, as the worker serves on."""
        is_admitted = self._membership is not None and self._membership.standing.state == "ready"
        self._ready_file.set(is_admitted and self._is_healthy and not self._stop.is_set())

    async def _serve(self) -> None:
        try:
            await _first_of(self._stop.wait(), *([self._send_heartbeats(self._membership)] if self._membership else []))
        except _EngineFailed:  # it has had no traffic
            raise
        except InferenceError:  # it is out of the pool for good, but may still have requests
            await self._drain()
            raise
        if self._stop.is_set():
            await self._drain()

    async def _send_heartbeats(self, membership: Membership) -> None:
        """Returns when it has its turn in a roll-out and no request is left. No request is cut short for that."""
        quiet_at = math.inf
        while True:
            started, is_serving, report = time.monotonic(), self._is_serving, self._changeover.report
            heard = await self._beat(membership, "serving" if is_serving else "loading", await self._figures())
            standing = membership.standing
            self._show_readiness()
            period = standing.heartbeat_seconds if heard else RETRY_SECONDS
            if heard and standing.state == "restarting" and report.prepared is not None and self._changeover.prepared:
                quiet_at, period = min(quiet_at, time.monotonic() + GATEWAYS_KNOW_SECONDS), _POLL_SECONDS
                if started >= quiet_at and not standing.running and not await self._is_busy():
                    return
            else:
                quiet_at = math.inf
                if heard and is_serving:
                    self._note_test(standing)
            await self._pause(started + period, is_serving, report)

    async def _pause(self, until: float, is_serving: bool, report: Report) -> None:
        """News does not wait for the next heartbeat."""
        news = _until(lambda: (is_serving, report) != (self._is_serving, self._changeover.report))
        await _first_of(asyncio.sleep(until - time.monotonic()), news)

    async def _beat(self, membership: Membership, state: str, figures: dict[str, float]) -> bool:
        heard = await membership.beat(state, figures, self._changeover.report if self._preparer else None)
        self._pass_on_keys()
        if heard and self._preparer and not self._stop.is_set():
            self._preparer.follow()
        return heard

    def _note_test(self, standing: Standing) -> None:
        if cause := self._changeover.note_test(has_passed=standing.state == "ready", problem=standing.problem):
            raise _EngineFailed(f"The engine started, but failed its test. {cause}")

    async def _drain(self) -> None:
        if not self._has_served.is_set():
            return
        say(f"Finishing the running requests, for up to {self._terms.drain_seconds} s. A second signal stops at once.")
        try:
            async with asyncio.timeout(self._terms.drain_seconds):
                await (self._leave_pool(self._membership) if self._membership else self._until_idle())
        except TimeoutError:
            say(f"Stopping after {self._terms.drain_seconds} s of draining. Any request that still runs will fail.")

    async def _leave_pool(self, membership: Membership) -> None:
        # Gateways that never hear of our leaving stop sending once we count as silent.
        quiet_at = time.monotonic() + membership.standing.silent_after_seconds + GATEWAYS_KNOW_SECONDS
        while True:
            figures = await self._figures()
            if heard := await self._beat(membership, "leaving", figures):
                quiet_at = min(quiet_at, time.monotonic() + GATEWAYS_KNOW_SECONDS)
            # Gateways count what the engine does not: a request on its way in, or an answer on its way out.
            if time.monotonic() >= quiet_at and not (heard and membership.standing.running):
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
        """None if the engine does not say."""
        load = load_in(await self._client.get("/metrics") or "")
        return any(load.values()) if load else None

    async def _figures(self) -> dict[str, float]:
        metrics = await self._client.get("/metrics") if self._has_served.is_set() else None
        return self._meter.read(metrics or "", time.monotonic()) | await gpus.read(self._launch, self._first_health)


async def _ended(engine: EngineProcess) -> None:
    await _until(lambda: bool(engine.ending))


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110 - it is another process, or several things
        await asyncio.sleep(0.05)


async def _first_of(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them until one ends, cancel the others, and raise what any of them raised."""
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
