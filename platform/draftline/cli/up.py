"""`draftline up`: everything, on one machine."""

import os
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer

from draftline.cli import conflicts, ports, presets, single_gateway, up_worker
from draftline.cli.children import Child
from draftline.cli.options import DataDir, Host, Port
from draftline.cli.serve import GRACE_SECONDS
from draftline.cli.worker import Concurrency, Name, PrecisionOption
from draftline.core.errors import DraftlineError
from draftline_inference.defaults import DEFAULT_MODEL

POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def up(
    context: typer.Context,
    vllm_arguments: presets.VllmArguments = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Run no model here; add workers yourself.")] = False,
    model: Annotated[str, typer.Option(metavar="HF_ID", help="A model on the Hub, or a folder.")] = DEFAULT_MODEL,
    drafter: Annotated[
        str | None, typer.Option(metavar="HF_ID", help="On the Hub, a folder, or none.", show_default="the shipped one")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    precision: PrecisionOption = "auto",
    preset: presets.PresetName = None,
    no_plugin: presets.NoPlugin = False,
    worker_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Start no worker; offer the model of this running server.")
    ] = None,
    context_length: Annotated[
        int | None, typer.Option(min=2, help="In tokens, if the server at --worker-url does not say.")
    ] = None,
    name: Name = None,
    max_concurrency: Concurrency = None,
    data_dir: DataDir = None,
) -> None:
    """Run the site, the API, the jobs and a worker, until Ctrl-C."""
    _refuse_conflicts(context)

    def choose_worker() -> up_worker.UpWorker | None:
        if worker_url is not None:
            up_worker.refuse_if_in_a_pool(worker_url)
            served_model = model if conflicts.typed(context, "model") else None
            return up_worker.running(worker_url, served_model, name, max_concurrency, context_length)
        if preset is not None:
            return up_worker.vllm(preset, drafter, name, max_concurrency, vllm_arguments or (), no_plugin)
        return None if no_worker else up_worker.torch(model, drafter, device, precision, name, max_concurrency)

    if not no_worker and worker_url is None and not os.environ.get("DRAFTLINE_WORKER_API_KEY"):
        # Without a key, anyone on this machine could go round the gateway to the worker.
        os.environ["DRAFTLINE_WORKER_API_KEY"] = secrets.token_urlsafe()
    for number in _STOP_SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, _interrupt)
    children: list[Child] = []
    with ExitStack() as stack:
        try:
            _run(stack, children, host, port, choose_worker)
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
        if conflicts.typed(context, one):
            conflicts.refuse(context, others, f"conflicts with --{one.replace('_', '-')}. Give only one of them.")
    if not conflicts.typed(context, "worker_url"):
        conflicts.refuse(context, ["context_length"], "is only for --worker-url. Other workers say their own.")
    if not conflicts.typed(context, "preset"):
        conflicts.refuse(
            context, ["vllm_arguments", "no_plugin"], "can only be for vLLM. Choose a --preset, or leave it out."
        )


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt(number)


def _run(
    stack: ExitStack,
    children: list[Child],
    host: str,
    port: int,
    choose_worker: Callable[[], up_worker.UpWorker | None],
) -> None:
    from draftline.core import data_dir, startup

    def start(*arguments: str, **environment: str) -> None:
        children.append(Child(list(arguments), environment))
        # The last to start stops first, so the worker outlives its requests.
        stack.callback(children[-1].stop, GRACE_SECONDS if arguments[0] == "serve" else 0)

    startup.set_up_django()
    from django.db import connection

    from draftline.accounts import first_start
    from draftline.cli import welcome
    from draftline.cli.up_drafters import OwnWorker
    from draftline.fleet import embedded, probe
    from draftline.fleet.models import Worker

    own = None
    with ports.listen(host, port), single_gateway.claim():
        if worker := choose_worker():
            embedded.check_name(worker.name)  # now, and not after minutes of loading
            if worker.arguments:  # first, as it takes the longest
                own = stack.enter_context(closing(OwnWorker(worker, children)))
        stack.enter_context(data_dir.lending_worker_key(os.environ.get("DRAFTLINE_WORKER_API_KEY", "")))
        startup.migrate()
        embedded.withdraw()
        admin, promo = first_start.ensure_admin(), first_start.ensure_welcome_code()
    start("jobs", "--queue", "routine", "--queue", "tuning")
    start("serve", "--host", host, "--port", str(port), DRAFTLINE_EMBEDDED_WORKER_URL=worker.url if worker else "")

    model, described = None, {}
    if worker:
        if own:
            own.wait_for_first_drafter()
        entry = _wait_for(lambda: probe.served_models(worker.url).get(worker.served_model), children)
        device = worker.device or _wait_for(lambda: probe.get_json(f"{worker.url}/health"), children)["device"]
        if worker.arguments and entry.get("device") == "cpu":  # as vLLM's plug-in says
            device = "vLLM on the CPU"
        described = {**entry, **worker.described, "device": device}
        model = embedded.register(
            worker.url,
            worker.name,
            described,
            worker.max_concurrency,
            worker.context_length,
            takes_drafters=own is not None,
            version=own.version if own else None,
        )
        if own and own.version:
            described["drafter"] = own.version.name
    url = ports.local_url(host, port)
    _wait_for(lambda: probe.get_json(f"{url}/healthz"), children)
    registered = Worker.objects.filter(embedded=True).first()
    # It never becomes ready if staff have withdrawn its model or drained its worker.
    if worker is None or (model and model.enabled and registered and registered.enabled):
        _wait_for(lambda: probe.get_json(f"{url}/readyz"), children)
    print(welcome.text(url, model, registered, described, admin, promo), flush=True)
    connection.close()

    while True:
        time.sleep(0.5)
        if own:
            own.follow_rollout()
        for child in children:
            if not (own and own.is_trying(child)):
                child.restart_if_dead()


def _wait_for(answer: Callable[[], Any], children: list[Child]) -> Any:
    while not (value := answer()):
        for child in children:
            if (child.exit_status or 0) > 0:
                raise typer.Exit(1)  # it has said why
            if child.exit_status is not None:
                raise DraftlineError(f"`draftline {child.name}` was killed as it started. Is there enough memory?")
        time.sleep(POLL_SECONDS)
    return value
