"""`draftline worker`: serve one model with the torch engine."""

import os
import signal
from typing import Annotated

import typer

from draftline.cli.options import DataDir, Host, Port
from draftline_inference.defaults import DEFAULT_MODEL, served_name
from draftline_inference.worker.port import claim_port

Target = Annotated[str, typer.Option("--model", help="The target: a Hugging Face id or a folder.")]
Drafter = Annotated[
    str | None,
    typer.Option(help="A Hugging Face id, a folder, or none.", show_default="the shipped one, for its own target"),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]


def worker(
    model: Target = DEFAULT_MODEL,
    drafter: Drafter = None,
    device: Device = "auto",
    name: Annotated[str | None, typer.Option(help="The model's name in requests.", show_default="from --model")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    max_concurrency: Annotated[int, typer.Option(min=1, help="Requests decoded at once; others wait.")] = 8,
    data_dir: DataDir = None,
) -> None:
    """Serve one model to the gateway, with speculative decoding."""
    # Until it serves there is nothing to clean up, and a KeyboardInterrupt inside torch's import is a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with claim_port(host, port) as listener:
        from draftline_inference.model import load_model
        from draftline_inference.worker.server import serve

        loaded = load_model(model, drafter, device)
        serve(loaded, listener, name or served_name(model), max_concurrency, os.environ.get("DRAFTLINE_WORKER_API_KEY"))
