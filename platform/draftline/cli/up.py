"""`draftline up`: everything, on one machine."""

import os
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Any

import typer

from draftline.cli import ports, single_gateway
from draftline.cli.children import Child
from draftline.cli.options import DataDir, Host, Port
from draftline.errors import DraftlineError
from draftline_inference.defaults import DEFAULT_MODEL, served_name

WORKER_CONCURRENCY = 8
GRACE_SECONDS = 3
POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def up(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Run no model here; add workers yourself.")] = False,
    model: Annotated[str, typer.Option(metavar="HF_ID", help="A model on the Hub, or a folder.")] = DEFAULT_MODEL,
    drafter: Annotated[
        str | None, typer.Option(metavar="HF_ID", help="On the Hub, a folder, or none.", show_default="the shipped one")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    data_dir: DataDir = None,
) -> None:
    """Run the site, the API, the jobs and a worker, until Ctrl-C."""
    worker_options = ["--model", model, "--device", device, *(["--drafter", drafter] if drafter else [])]
    for number in _STOP_SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            _run(stack, host, port, None if no_worker else served_name(model), worker_options)
        except KeyboardInterrupt:
            print("\nStopping.", flush=True)
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not leave children behind


def _run(stack: ExitStack, host: str, port: int, model_name: str | None, worker_options: list[str]) -> None:
    from draftline import startup

    children: list[Child] = []

    def start(*arguments: str, **environment: str) -> None:
        children.append(Child(list(arguments), environment))
        stack.callback(children[-1].stop)  # the last to start stops first, so the worker outlives its requests

    if model_name and not os.environ.get("DRAFTLINE_WORKER_API_KEY"):
        # Without a key, anyone on this machine could go round the gateway to the worker.
        os.environ["DRAFTLINE_WORKER_API_KEY"] = secrets.token_urlsafe()
    startup.set_up_django()
    from django.db import connection

    from draftline.accounts import first_start
    from draftline.cli import welcome
    from draftline.fleet import embedded, probe

    worker_url = ""
    with ports.listen(host, port), single_gateway.claim():
        if model_name:  # first, as it takes the longest
            worker_port = ports.free_port()
            worker_url = ports.local_url("127.0.0.1", worker_port)
            capacity = ["--max-concurrency", str(WORKER_CONCURRENCY)]
            start("worker", "--port", str(worker_port), "--name", model_name, *capacity, *worker_options)
        startup.migrate()
        embedded.withdraw()
        admin, promo = first_start.ensure_admin(), first_start.ensure_welcome_code()
    start("jobs")
    address = ["--host", host, "--port", str(port)]
    start("serve", *address, "--grace-seconds", str(GRACE_SECONDS), DRAFTLINE_EMBEDDED_WORKER_URL=worker_url)

    model = health = None
    if model_name:
        health = _wait_for(lambda: probe.get_json(f"{worker_url}/health"), children)
        context_length = _wait_for(lambda: probe.served_models(worker_url).get(model_name), children)
        model = embedded.register(worker_url, model_name, context_length, WORKER_CONCURRENCY)
    url = ports.local_url(host, port)
    _wait_for(lambda: probe.get_json(f"{url}/healthz"), children)
    if model is None or model.enabled:
        _wait_for(lambda: probe.get_json(f"{url}/readyz"), children)
    print(welcome.text(url, model, health, admin, promo), flush=True)
    connection.close()

    while True:
        time.sleep(0.5)
        for child in children:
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
