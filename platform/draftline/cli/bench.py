"""`draftline bench`: measure speed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from draftline.cli.worker import Device, Drafter, Drafts, PrecisionOption, Target
from draftline.core.commands import DataDir, Json
from draftline_inference.core import threads
from draftline_inference.core.defaults import DEFAULT_MODEL

app = typer.Typer(help="Measure speed.", no_args_is_help=True)


@app.command()
def engine(
    prompts: Annotated[Path, typer.Option(help="A file of prompts: JSONL, JSON, CSV or plain lines.")],
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N prompts.")] = None,
    max_tokens: Annotated[int, typer.Option(min=2, help="The longest answer.")] = 128,
    model: Target = DEFAULT_MODEL,
    drafter: Drafter = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    drafts: Drafts = "adaptive",
    as_json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """Compare plain and speculative decoding: greedy, one request at a time."""
    threads.limit_spinning()  # as a worker does
    from draftline_inference.prompts.files import read_prompts

    chosen = read_prompts(prompts)[:limit]

    from rich.console import Console
    from rich.progress import track

    from draftline_inference.engine.model import load_model
    from draftline_inference.measuring.bench import compare
    from draftline_inference.prompts.requests import request_for

    loaded = load_model(model, drafter, device, precision)
    requests = [request_for(prompt, loaded, max_tokens) for prompt in chosen]
    console = Console(stderr=True)
    # Redrawn between prompts only: a thread that redraws would disturb the timing.
    shown = track(requests, "Decoding", auto_refresh=False, console=console, disable=not console.is_terminal)
    report = compare(loaded, shown, adapts=drafts == "adaptive")
    if as_json:
        typer.echo(json.dumps(asdict(report)))
        return
    typer.echo(
        f"{report.prompts} prompts on {report.device} in {report.precision}, {report.threads} threads\n"
        f"plain              {report.plain_tokens_per_second:.1f} tokens/s\n"
        f"speculative        {report.speculative_tokens_per_second:.1f} tokens/s\n"
        f"speed-up           {report.speedup:.2f}x ({report.speedup_with_prefill:.2f}x with prefill)\n"
        f"acceptance length  {report.acceptance_length:.2f}\n"
        f"identical outputs  {report.identical_outputs:.0%}"
    )
