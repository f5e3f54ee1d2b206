"""`draftline up`: everything, on one machine."""

import os
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from types import FrameType
from typing import TYPE_CHECKING, Annotated, NoReturn

import msgspec
import typer
from django.db import connection

from draftline.cli import options, serve, worker
from draftline.cli.children import Child
from draftline.cli.options import Host, Port
from draftline.core import data_dir as data_folder
from draftline.core import startup
from draftline.core.commands import DataDir
from draftline.core.errors import DraftlineError
from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.hosting.address import local_url

if TYPE_CHECKING:
    from draftline.cli.up_worker import FrontedServer, OwnWorker

POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def up(
    context: typer.Context,
    vllm_arguments: worker.VllmArguments = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Run no model here; add workers yourself.")] = False,
    model: Annotated[str, typer.Option(metavar="HF_ID", help="A model on the Hub, or a folder.")] = DEFAULT_MODEL,
    drafter: Annotated[
        str | None, typer.Option(metavar="HF_ID", help="On the Hub, a folder, or none.", show_default="the shipped one")
    ] = None,
    device: worker.Device = "auto",
    precision: worker.PrecisionOption = "auto",
    preset: worker.PresetName = None,
    no_plugin: worker.NoPlugin = False,
    worker_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Start no worker; offer the model of this running server.")
    ] = None,
    context_length: Annotated[
        int | None, typer.Option(min=2, help="In tokens, if the server at --worker-url does not say.")
    ] = None,
    name: worker.Name = None,
    max_concurrency: worker.Concurrency = None,
    data_dir: DataDir = None,
) -> None:
    """Run the site, the API, the jobs and a worker, until Ctrl-C."""
    _refuse_conflicts(context)

    def start_worker() -> "OwnWorker | FrontedServer | None":
        from draftline.catalogue import embedded
        from draftline.cli.up_worker import FrontedServer, OwnWorker
        from draftline.fleet import lookups

        if no_worker:
            return None
        if worker_url is None:
            on_loopback = {"host": "127.0.0.1", "port": serve.free_port()}
            engine = msgspec.convert(context.params | on_loopback, worker.EngineOptions)
            launch = worker.torch_launch(engine) if preset is None else worker.vllm_launch(context, engine)
            return stack.enter_context(closing(OwnWorker(launch)))
        startup.migrate()
        # Before the server is sent the default key: a pool that already has it may have its own.
        embedded.check_address(lookups.clean_address(worker_url))
        served_model = model if options.typed(context, "model") else None
        return FrontedServer(worker_url, served_model, name, max_concurrency, context_length)

    if not no_worker and worker_url is None and not os.environ.get("DRAFTLINE_WORKER_API_KEY"):
        # Without a key, anyone on this machine could go round the gateway to the worker.
        os.environ["DRAFTLINE_WORKER_API_KEY"] = secrets.token_urlsafe()
    for number in _STOP_SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, _interrupt)
    children: list[Child] = []
    with ExitStack() as stack:
        try:
            _run(stack, children, host, port, start_worker)
        except KeyboardInterrupt as interrupt:
            print("\nStopping.", flush=True)
            if interrupt.args != (signal.SIGTERM,):  # a supervisor can wait for running requests; a person will not
                for child in children:
                    if child.name == "serve":
                        child.signal(signal.SIGINT)
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not leave children behind


def _refuse_conflicts(context: typer.Context) -> None:
    conflicting = {
        "no_worker": ("preset", "worker_url", "model", "drafter", "device", "precision", "name", "max_concurrency"),
        "worker_url": ("preset", "drafter", "device", "precision"),
        "preset": ("model", "device", "precision"),
    }
    for one, others in conflicting.items():
        if options.typed(context, one):
            options.refuse(context, others, f"conflicts with --{one.replace('_', '-')}. Give only one of them.")
    if not options.typed(context, "worker_url"):
        options.refuse(context, ["context_length"], "is only for --worker-url. Other workers say their own.")
    if not options.typed(context, "preset"):
        worker.refuse_vllm_options(context)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt(number)


def _run(
    stack: ExitStack,
    children: list[Child],
    host: str,
    port: int,
    start_worker: Callable[[], "OwnWorker | FrontedServer | None"],
) -> None:
    """Start the worker, the jobs and the gateway, print the welcome, and keep them running."""
    startup.set_up_django()
    from draftline.catalogue import embedded
    from draftline.cli import welcome
    from draftline.cli.up_worker import OwnWorker
    from draftline.fleet import probe
    from draftline.fleet.models import Worker
    from draftline.teams import first_start

    def start(*arguments: str, **environment: str) -> None:
        children.append(Child(list(arguments), environment))
        # The last to start stops first, so the worker outlives its requests.
        stack.callback(children[-1].stop, serve.GRACE_SECONDS if arguments[0] == "serve" else 0)

    def wait_for(condition: Callable[[], object]) -> None:
        while not condition():
            if own:
                own.check()
            for child in children:
                if (child.exit_status or 0) > 0:
                    raise typer.Exit(1)  # it has said why
                if child.exit_status is not None:
                    raise DraftlineError(f"`draftline {child.name}` was killed as it started. Is there enough memory?")
            time.sleep(POLL_SECONDS)

    with serve.listen(host, port), serve.claim_data_folder():
        server = start_worker()  # first, as it takes the longest
        own = server if isinstance(server, OwnWorker) else None
        stack.enter_context(data_folder.lending_worker_key(os.environ.get("DRAFTLINE_WORKER_API_KEY", "")))
        startup.migrate()
        embedded.withdraw()
        admin, promo = first_start.ensure_admin(), first_start.ensure_welcome_code()
    start("jobs", "--queue", "routine", "--queue", "tuning")
    start("serve", "--host", host, "--port", str(port), DRAFTLINE_EMBEDDED_WORKER_URLS=server.url if server else "")

    if own:
        wait_for(own.is_up)
    model, url = server.register() if server else None, local_url(host, port)
    wait_for(lambda: probe.get_json(f"{url}/healthz"))
    record = Worker.objects.filter(embedded=True).first()
    # It never becomes ready if staff have withdrawn its model or drained its worker.
    if server is None or (model and model.enabled and record and record.enabled):
        wait_for(lambda: probe.get_json(f"{url}/readyz"))
    print(welcome.text(url, model, record, server.model_entry if server else {}, admin, promo), flush=True)
    connection.close()

    while True:
        time.sleep(0.5)
        if own:
            own.check()
        for child in children:
            child.restart_if_dead()
