"""`draftline drafter`: make drafters, and judge them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from draftline.cli.worker import Device, PrecisionOption, Target
from draftline.core import progress
from draftline.core.commands import DataDir, Json
from draftline_inference.core import threads
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED
from draftline_inference.core.errors import InferenceError

_SHAPE = "The shape of a new drafter"

MaxTokens = Annotated[int, typer.Option(min=2, help="The longest answer.")]
SkipUnusable = Annotated[
    bool, typer.Option("--skip-unusable", help="Leave out prompts that the model cannot take, in place of stopping.")
]
ProgressJson = Annotated[bool, typer.Option("--progress-json", help="Write progress to stderr as lines of JSON.")]

app = typer.Typer(help="Make drafters, and judge them.", no_args_is_help=True)


@app.command()
def train(
    prompts: Annotated[Path, typer.Option(help="A file of prompts: JSONL, JSON, CSV or plain lines.")],
    out: Annotated[Path, typer.Option(help="The folder to write the drafter to.")],
    model: Target = DEFAULT_MODEL,
    start: Annotated[
        str | None, typer.Option("--from", help=f"A drafter to go on from: a folder, a Hugging Face id or `{SHIPPED}`.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0.01, max=1e6, help="The time for answering and training.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Optimiser steps.", show_default="2500, without --minutes")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(help="Prompts to measure acceptance on.", show_default="some are held out")
    ] = None,
    work: Annotated[
        Path | None, typer.Option(help="The folder for answers and checkpoints.", show_default="OUT.work")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only a random N of the prompts.")] = None,
    max_tokens: MaxTokens = 128,
    skip_unusable: SkipUnusable = False,
    layers: Annotated[int | None, typer.Option(min=1, max=16, rich_help_panel=_SHAPE)] = None,
    taps: Annotated[
        str | None, typer.Option(help="The target's layers to read, as in 1,10,19,27.", rich_help_panel=_SHAPE)
    ] = None,
    block_size: Annotated[int | None, typer.Option(min=2, max=32, rich_help_panel=_SHAPE)] = None,
    selector_rank: Annotated[int | None, typer.Option(min=1, max=1024, rich_help_panel=_SHAPE)] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    device: Device = "auto",
    progress_json: ProgressJson = False,
    as_json: Json = False,
    data_dir: DataDir = None,
    disk_gb: Annotated[
        float | None, typer.Option(min=0.001, max=1e6, help="Stop answering prompts once the answers take this much.")
    ] = None,
) -> None:
    """Train a DFlash2 drafter on the target's own answers. Run it again to resume."""
    shape = {"layers": layers, "taps": _numbers(taps), "block_size": block_size, "selector_rank": selector_rank}
    threads.limit_spinning()
    from draftline_inference.training.recipe import Architecture
    from draftline_inference.training.train import TrainingJob, TrainingProgress, train

    job = TrainingJob(
        model=model,
        prompts=prompts,
        out=out,
        work=work or Path(f"{out.absolute()}.work"),
        max_tokens=max_tokens,
        steps=steps,
        minutes=minutes,
        disk_gb=disk_gb,
        start=start,
        validation=validation,
        limit=limit,
        skips_unusable=skip_unusable,
        seed=seed,
        device=device,
        architecture=replace(Architecture(), **{name: value for name, value in shape.items() if value}),  # type: ignore[arg-type]
    )
    with progress.showing(as_json=progress_json) as show:

        def report(now: TrainingProgress) -> None:
            acceptance = f", acceptance length {now.acceptance_length:.2f}" if now.acceptance_length else ""
            show(now.doing, now.share, now.detail + acceptance)

        card = train(job, report)
    summary = f"Wrote {out}. Acceptance length on held-out prompts: {card.validation_acceptance_length:.2f}."
    typer.echo(msgspec.json.encode(card).decode() if as_json else f"{summary} {job.work} can now be deleted.")


@app.command("eval")
def evaluate(
    prompts: Annotated[list[Path], typer.Option(help="A file of prompts. Repeat it for more files.")],
    drafter: Annotated[str, typer.Option(help=f"A folder, a Hugging Face id or `{SHIPPED}`.")] = SHIPPED,
    against: Annotated[str | None, typer.Option(help="A second drafter to compare it with.")] = None,
    selector: Annotated[
        bool, typer.Option(help="--no-selector compares the drafter with itself, with its selector off.")
    ] = True,
    plot: Annotated[Path | None, typer.Option(help="Draw the figures to this .png, .svg or .pdf.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first N prompts of each file.")] = None,
    max_tokens: MaxTokens = 128,
    skip_unusable: SkipUnusable = False,
    model: Target = DEFAULT_MODEL,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    progress_json: ProgressJson = False,
    as_json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """Measure a drafter's acceptance and real speed-up on each file of prompts. Run it on an idle machine."""
    threads.limit_spinning()  # as a worker does
    from draftline_inference.measuring.evaluation import compare
    from draftline_inference.measuring.figures import lines

    if plot:
        from draftline_inference.measuring import plot as plotting

        plotting.check_path(plot)
    with progress.showing(as_json=progress_json) as show:
        evaluation = compare(
            model,
            [drafter, against] if against else [drafter],
            prompts,
            lambda share: show("Measuring", share, ""),
            max_tokens=max_tokens,
            also_without_selector=not selector,
            limit=limit,
            skips_unusable=skip_unusable,
            device=device,
            precision=precision,
        )
    typer.echo(msgspec.json.encode(evaluation).decode() if as_json else "\n".join(lines(evaluation)))
    if plot:
        plotting.draw(evaluation, plot)


def _numbers(listed: str | None) -> tuple[int, ...] | None:
    try:
        return None if listed is None else tuple(int(each) for each in listed.split(","))
    except ValueError:
        raise InferenceError("--taps takes the numbers of layers, with commas between, as in 1,10,19,27.") from None
