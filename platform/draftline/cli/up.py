"""`draftline up`: everything, on one machine."""

import os
import secrets
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from types import FrameType
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from django.db import connection

from draftline.cli import options, serve, up_models, worker
from draftline.cli.children import Child
from draftline.cli.options import Host, Port
from draftline.core import data_dir as data_folder
from draftline.core import startup
from draftline.core.commands import DataDir
from draftline.core.errors import DraftlineError
from draftline.gateway.tracing import config as tracing
from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.hosting.address import local_url
from draftline_inference.hosting.launch import Launch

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
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HF_ID",
            help="On the Hub, or a folder. It generates text, embeds or reranks. Repeat it to serve several.",
            show_default=DEFAULT_MODEL,
        ),
    ] = None,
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
    """Run the site, the API, the jobs and a worker for each model, until Ctrl-C."""
    _refuse_conflicts(context)
    tracing.read()  # a wrong setting would stop only the child that serves

    launches: list[Launch] = []

    def start_workers() -> "Sequence[OwnWorker | FrontedServer]":
        from draftline.catalogue import embedded
        from draftline.cli.up_worker import FrontedServer, OwnWorker
        from draftline.fleet import lookups

        if no_worker:
            return []
        if worker_url is None:
            launches.extend(up_models.launches(context, model or [DEFAULT_MODEL]))
            for launch in launches:
                embedded.check_name(launch.served_model)  # now, and not after minutes of loading
            return [stack.enter_context(closing(OwnWorker(launch))) for launch in launches]
        startup.migrate()
        # Before the server is sent the default key: a pool that already has it may have its own.
        embedded.check_address(lookups.clean_address(worker_url))
        return [FrontedServer(worker_url, model[0] if model else None, name, max_concurrency, context_length)]

    if not no_worker and worker_url is None and not os.environ.get("DRAFTLINE_WORKER_API_KEY"):
        # Without a key, anyone on this machine could go round the gateway to the worker.
        os.environ["DRAFTLINE_WORKER_API_KEY"] = secrets.token_urlsafe()
    for number in _STOP_SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, _interrupt)
    children: list[Child] = []
    with ExitStack() as stack:
        try:
            _run(
                stack, children, host, port, start_workers, lambda: up_models.command_with_embeddings(context, launches)
            )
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
    elif len(context.params["model"] or ()) > 1:
        raise DraftlineError("--worker-url offers one model. Give --model once; `admin add-model` offers others.")
    if not options.typed(context, "preset"):
        worker.refuse_vllm_options(context)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt(number)


def _run(
    stack: ExitStack,
    children: list[Child],
    host: str,
    port: int,
    start_workers: Callable[[], "Sequence[OwnWorker | FrontedServer]"],
    command_with_embeddings: Callable[[], str | None],
) -> None:
    """Start the workers, the jobs and the gateway, print the welcome, and keep them running."""
    startup.set_up_django()
    from draftline.catalogue import embedded
    from draftline.cli import welcome
    from draftline.cli.up_worker import OwnWorker
    from draftline.fleet import probe
    from draftline.teams import first_start

    def start(*arguments: str, **environment: str) -> None:
        children.append(Child(list(arguments), environment))
        # The last to start stops first, so the workers outlive their requests.
        stack.callback(children[-1].stop, serve.GRACE_SECONDS if arguments[0] == "serve" else 0)

    def wait_for(condition: Callable[[], object]) -> None:
        while not condition():
            for each in own:
                each.check()
            for child in children:
                if (child.exit_status or 0) > 0:
                    raise typer.Exit(1)  # it has said why
                if child.exit_status is not None:
                    raise DraftlineError(f"`draftline {child.name}` was killed as it started. Is there enough memory?")
            time.sleep(POLL_SECONDS)

    with serve.listen(host, port), serve.claim_data_folder():
        servers = start_workers()  # first, as they take the longest
        own = [server for server in servers if isinstance(server, OwnWorker)]
        stack.enter_context(data_folder.lending_worker_key(os.environ.get("DRAFTLINE_WORKER_API_KEY", "")))
        startup.migrate()
        embedded.withdraw()
        admin, promo = first_start.ensure_admin(), first_start.ensure_welcome_code()
    start("jobs", "--queue", "routine", "--queue", "tuning")
    worker_urls = " ".join(server.url for server in servers)
    start("serve", "--host", host, "--port", str(port), DRAFTLINE_EMBEDDED_WORKER_URLS=worker_urls)

    for each in own:
        wait_for(each.is_up)
    served = [welcome.Served(each.register(), embedded.worker_at(each.url), each.model_entry) for each in servers]
    url = local_url(host, port)
    wait_for(lambda: probe.get_json(f"{url}/healthz"))
    # It never becomes ready if staff have withdrawn one of its models or drained one of its workers.
    if all(each.model and each.model.enabled and each.worker and each.worker.enabled for each in served):
        wait_for(lambda: probe.get_json(f"{url}/readyz"))
    print(welcome.text(url, served, admin, promo, command_with_embeddings()), flush=True)
    connection.close()

    while True:
        time.sleep(0.5)
        for each in own:
            each.check()
        for child in children:
            child.restart_if_dead()
