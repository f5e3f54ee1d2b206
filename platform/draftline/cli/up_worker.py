"""A worker behind `draftline up`: an engine that it supervises, or a server that is already running.

Django must be set up before this module is imported.
"""

import asyncio
import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any, TypeVar

import msgspec
import typer
from django.db import Error as DatabaseError
from django.db import connection

from draftline.catalogue import embedded
from draftline.catalogue.models import Model
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups, probe
from draftline.fleet.drafters import swaps, versions
from draftline.fleet.drafters.models import DrafterVersion, Rollout
from draftline.fleet.heartbeats import Heartbeat
from draftline.fleet.models import Pool
from draftline.fleet.workers import joining
from draftline_inference.hosting.address import local_url
from draftline_inference.hosting.launch import Launch, SupervisorOptions
from draftline_inference.hosting.link import RETRY_SECONDS, PoolLink
from draftline_inference.hosting.messages import Assignment, WorkerStatus
from draftline_inference.hosting.supervisor import EngineFailed, Supervisor

T = TypeVar("T")

logger = logging.getLogger(__name__)


class OwnWorker(PoolLink):
    """Runs the supervisor of `draftline worker --join` in a thread, and is its link to the control plane.

    The link calls the rules behind the joining routes directly, so the engine can load while the site starts.
    """

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self.url, self._pool = local_url(launch.host, launch.port), embedded.pool_name(launch.served_model)
        self.model_entry: dict[str, Any] = {}
        self._heartbeat: Heartbeat | None = None
        self._is_registered = False
        self.status = WorkerStatus(self._pool, self.url, "loading", True, "", 0, 0, drafter=self._first_assignment())
        # The gateway stops first, and finishes its requests, so there is nothing to drain.
        self._supervisor = Supervisor(launch, SupervisorOptions(drain_seconds=0), self)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="supervisor", daemon=True).start()
        self._supervising = asyncio.run_coroutine_threadsafe(self._supervisor.run(), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._supervisor.stop)
        wait([self._supervising])

    def check(self) -> None:
        """Raise the supervisor's error, if it has given up."""
        try:
            if self._supervising.done():
                self._supervising.result()
        except EngineFailed as failure:
            raise typer.Exit(1) if failure.is_explained else failure from None

    def is_up(self) -> bool:
        """Whether the engine serves. Once it does, `model_entry` is set."""
        launch = self._launch
        if not (self._heartbeat and self._heartbeat.state == "serving"):
            return False
        if not (listed := probe.served_models(self.url).get(launch.served_model)):
            return False
        if launch.engine == "torch":
            device = (probe.get_json(f"{self.url}/health") or {}).get("device")
        else:  # only vLLM's plug-in names the device
            gpus = f"{launch.gpus} GPU{'' if launch.gpus == 1 else 's'}"
            device = f"vLLM on {'the CPU' if listed.get('device') == 'cpu' else gpus}"
        self.model_entry = {**listed, **launch.traits, "device": device}
        return device is not None

    def register(self) -> Model | None:
        assert self._heartbeat
        launch, drafter = self._launch, self._heartbeat.drafter
        version = DrafterVersion.objects.filter(pk=drafter.version or 0).first() if drafter else None
        model = embedded.register(
            self.url,
            launch.served_model,
            self.model_entry,
            launch.max_concurrency,
            is_supervised=True,
            version=version,
        )
        self.model_entry |= {"drafter": version.name} if version else {}
        self._is_registered = True
        return model

    async def join(self) -> None:
        """Does nothing. `register` records the worker later, as the model on offer follows what the engine serves."""

    async def chunk(self, version_id: int, name: str, index: int) -> bytes:
        def read() -> bytes:
            return joining.drafter_chunk(lookups.find_pool(self._pool), version_id, name, index)

        while (content := await asyncio.to_thread(_query, read)) is None:  # noqa: ASYNC110 - the database is down
            await asyncio.sleep(RETRY_SECONDS)
        return content

    async def _send(self, heartbeat: dict[str, Any]) -> bool:
        self._heartbeat = parsed = msgspec.convert(heartbeat, Heartbeat)

        def handle() -> dict[str, Any] | None:
            worker = embedded.worker_at(self.url)
            return joining.status_of(joining.handle_heartbeat(worker, parsed)) if worker else None

        try:
            status = await asyncio.to_thread(_query, handle) if self._is_registered else None
        except DraftlineError:  # staff have just removed the worker, which stays removed until the next start
            return False
        except Exception:  # a joined worker would get a 500 and carry on, and so does this one
            logger.exception("A heartbeat failed.")
            return False
        if status:
            self._update(msgspec.convert(status, WorkerStatus))
        return status is not None

    def _first_assignment(self) -> Assignment | None:
        # A new installation has no drafter version, and need not keep its engine waiting for the migrations.
        if Rollout._meta.db_table not in connection.introspection.table_names():
            return None
        startup.migrate()
        pool = Pool.objects.filter(name=self._pool).first()
        rollout = versions.in_force(pool) if pool else None
        return msgspec.convert(swaps.assignment_json(rollout), Assignment) if rollout else None


def _query(work: Callable[[], T]) -> T | None:
    """Use the database from a thread. Returns None if the database fails."""
    try:
        return work()
    except DatabaseError:
        return None
    finally:
        connection.close()


class FrontedServer:
    """The server at `--worker-url`, which `up` neither starts nor stops."""

    def __init__(
        self, address: str, model: str | None, name: str | None, max_concurrency: int | None, context_length: int | None
    ) -> None:
        self.url = url = lookups.clean_address(address)
        if not (served := probe.served_models(url)):
            raise DraftlineError(f"{served.failure} Check --worker-url, and that the server has finished loading.")
        if model is None and len(served) == 1:
            [model] = served
        if model is None or model not in served:
            raise DraftlineError(f"{url} serves {', '.join(served)}. Choose one with --model.")
        own_length = served[model].get("max_model_len")
        if not (isinstance(own_length, int) and own_length > 1):
            if context_length is None:
                raise DraftlineError(f"{url} does not say how long its context is. Give it with --context-length.")
            own_length = context_length
        if context_length and context_length > own_length:
            raise DraftlineError(f"{url} takes only {own_length} tokens. Lower --context-length, or leave it out.")
        self.name = name or _name_for(model)
        embedded.check_name(self.name)
        self.model_entry = {**served[model], "max_model_len": own_length, "device": f"the server at {url}"}
        self._max_concurrency, self._context_length = max_concurrency or 0, context_length

    def register(self) -> Model | None:
        return embedded.register(self.url, self.name, self.model_entry, self._max_concurrency, self._context_length)


def _name_for(served_model: str) -> str:
    """A name to offer the model under. A server often names it by a file's path, which callers should not see."""
    if served_model.startswith(("/", ".", "~")) or served_model.endswith(".gguf"):
        served_model = served_model.rstrip("/").rpartition("/")[2].removesuffix(".gguf").lower()
    return re.sub(r"[^A-Za-z0-9._:/-]+", "-", served_model).strip("._:/-")[:100] or "model"
