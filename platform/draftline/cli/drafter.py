"""`draftline drafter`: make drafters."""

import time
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from draftline.cli.options import DataDir, Json
from draftline.cli.worker import Device, Target
from draftline_inference.defaults import DEFAULT_MODEL

_SECONDS_BETWEEN_LINES = 15

app = typer.Typer(help="Make drafters.", no_args_is_help=True)


@app.command()
def train(
    prompts: Annotated[Path, typer.Option(help="A file of prompts: JSONL, JSON, CSV or plain lines.")],
    out: Annotated[Path, typer.Option(help="The folder to write the drafter to.")],
    model: Target = DEFAULT_MODEL,
    work: Annotated[
        Path | None, typer.Option(help="The folder for answers and checkpoints.", show_default="OUT.work")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only a random N of the prompts.")] = None,
    max_tokens: Annotated[int, typer.Option(min=2, help="The longest answer.")] = 128,
    steps: Annotated[int, typer.Option(min=1, help="Optimiser steps.")] = 2500,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    device: Device = "auto",
    as_json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """Train a DFlash2 drafter on the target's own answers. Run it again to resume."""
    from draftline_inference.training.train import Job, train

    job = Job(
        model=model,
        prompts=prompts,
        out=out,
        work=work or Path(f"{out.absolute()}.work"),
        steps=steps,
        max_tokens=max_tokens,
        limit=limit,
        seed=seed,
        device=device,
    )
    next_line_at = time.monotonic()

    def show(doing: str, done: int, total: int) -> None:
        nonlocal next_line_at
        if time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
            typer.echo(f"{doing}: {done} of {total}", err=True)

    card = train(job, show)
    summary = f"Wrote {out}. Acceptance length on held-out prompts: {card.validation_acceptance_length:.2f}."
    typer.echo(msgspec.json.encode(card).decode() if as_json else f"{summary} {job.work} can now be deleted.")
