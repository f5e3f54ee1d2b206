"""`draftline serve`: the gateway and the site, in one process or several."""

import errno
import math
import resource
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Annotated

import typer
from django.conf import settings
from django.db import connection
from filelock import FileLock, Timeout

from draftline.cli import children
from draftline.cli.options import Host, Port
from draftline.core import data_dir, environment, logs, startup
from draftline.core.commands import DataDir
from draftline.core.data_dir import remember_address
from draftline.core.errors import DraftlineError
from draftline.gateway.tracing import config as tracing
from draftline_inference.hosting.address import local_url

# Longer than a load balancer keeps an idle connection, so that it never reuses one that we are closing.
KEEP_ALIVE_SECONDS = 75
GRACE_SECONDS = 60
CTRL_C_GRACE_SECONDS = 3
# A closed connection waits for its last bytes to be taken. Linux drops it if they are not, after this long.
UNREAD_SECONDS = 60
# The kernel would take megabytes of a stream, and ask for more so seldom that a slow reader looked like a stalled one.
UNSENT_BYTES = 1 << 14
MOST_OPEN_FILES = 1 << 20
ACCEPTS_A_TURN = 32


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    grace_seconds: Annotated[
        int, typer.Option(min=1, help="How long SIGTERM waits for running requests.")
    ] = GRACE_SECONDS,
    notice_seconds: Annotated[
        int, typer.Option(min=0, help="How long SIGTERM first goes on serving while /readyz fails.")
    ] = 0,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Each uses up to one core.")] = 1,
    listener_fd: Annotated[int | None, typer.Option(hidden=True)] = None,
    data_dir: DataDir = None,
) -> None:
    """Serve the API and the site."""
    if processes > 1 and not (environment.text("DATABASE_URL") and environment.text("REDIS_URL")):
        raise DraftlineError("Several processes share their books and limits. Set DATABASE_URL and REDIS_URL.")
    tracing.read()  # so that a wrong setting is one line, and not a traceback from each process
    with ExitStack() as stack:
        listener = listen(host, port) if listener_fd is None else socket.socket(fileno=listener_fd)
        stack.enter_context(listener)
        startup.open_database()
        stack.enter_context(claim_data_folder())
        connection.close()
        if listener_fd is None:
            remember_address(local_url(host, port))
        if not children.is_child():
            print(f"Serving on {local_url(host, port)}", flush=True)
        if processes == 1:
            _run(listener, notice_seconds, grace_seconds)
        else:
            _supervise(listener, notice_seconds, grace_seconds, processes)


def _run(listener: socket.socket, notice_seconds: int, grace_seconds: int) -> None:
    import uvicorn

    from draftline.server import runtime
    from draftline.server.asgi import Application
    from draftline.server.http_protocol import Http1Protocol

    application = Application()

    class Server(uvicorn.Server):
        stops_at = math.inf

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            if sig == signal.SIGINT:
                self.config.timeout_graceful_shutdown = min(grace_seconds, CTRL_C_GRACE_SECONDS)
            # uvicorn's own handler raises the signal again afterwards, which would lose the last log lines.
            application.is_stopping = True
            self.stops_at = min(self.stops_at, time.monotonic() + (0 if sig == signal.SIGINT else notice_seconds))

        async def on_tick(self, counter: int) -> bool:
            return time.monotonic() >= self.stops_at or await super().on_tick(counter)

    _allow_many_connections()
    _notice_slow_readers(listener)
    logs.write_in_background()
    config = uvicorn.Config(
        application,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="on",
        http=Http1Protocol,
        ws="none",
        proxy_headers=bool(settings.TRUSTED_PROXIES),
        forwarded_allow_ips=settings.TRUSTED_PROXIES,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=grace_seconds,
    )
    runtime.tune()
    Server(config).run(copies_of(listener))


def copies_of(listener: socket.socket) -> list[socket.socket]:
    """uvloop accepts one connection from each socket in a turn. When turns are long, new callers would time out."""
    # Copying a blocking socket makes it block in every process that shares it, and their loops would hang in accept().
    listener.setblocking(False)
    return [listener, *(listener.dup() for _ in range(ACCEPTS_A_TURN - 1))]


def _allow_many_connections() -> None:
    """Raise the limit on open files. A stream takes two, and the usual limit is 1,024."""
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS has no ceiling, yet refuses more than its own maximum.
    for wanted in (MOST_OPEN_FILES, ceiling, 10_240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), ceiling))
            break


def _notice_slow_readers(listener: socket.socket) -> None:
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)


def _supervise(listener: socket.socket, notice_seconds: int, grace_seconds: int, processes: int) -> None:
    from prometheus_client import multiprocess

    from draftline.core.metrics import SHARED_FOLDER_VARIABLE

    stops: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stops.append(number))
    arguments = ["serve", "--listener-fd", str(listener.fileno()), "--grace-seconds", str(grace_seconds)]
    arguments += ["--notice-seconds", str(notice_seconds)]
    with tempfile.TemporaryDirectory(prefix="draftline-metrics-") as folder:
        shared = {SHARED_FOLDER_VARIABLE: folder}
        running = [children.Child(arguments, shared, inherits=[listener.fileno()]) for _ in range(processes)]
        try:
            while not stops:
                time.sleep(0.2)
                for child in running:
                    if child.exit_status is not None:
                        multiprocess.mark_process_dead(child.pid, folder)  # type: ignore[no-untyped-call]
                        child.restart_if_dead()
        finally:
            listener.close()
            for child in running:
                child.signal(stops[0] if stops else signal.SIGTERM)
            for child in running:
                child.stop(notice_seconds + grace_seconds)


@contextmanager
def claim_data_folder() -> Iterator[None]:
    """Lock the data folder, since the embedded database serves only one gateway process."""
    if environment.text("DATABASE_URL"):
        yield
        return
    try:
        lock = FileLock(data_dir.path() / "gateway.lock").acquire(timeout=0)
    except Timeout:
        raise DraftlineError(
            f"Draftline is already running on the data folder {data_dir.path()}. Stop it, or use another --data-dir."
        ) from None
    with lock:
        yield


def listen(host: str, port: int) -> socket.socket:
    """Claim an address, or say why not. Port 0 takes any that is free."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DraftlineError(
                f"Port {port} is in use. Stop what is using it, or choose another with --port."
            ) from None
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise DraftlineError(f"Cannot listen on {host} port {port}: {cause}. Check --host and --port.") from None


def free_port() -> int:
    with listen("127.0.0.1", 0) as probe:
        return int(probe.getsockname()[1])
