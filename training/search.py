"""Compare designs for a drafter: python training/search.py PROMPTS WORK [--steps N] [--limit N] [NAME ...]

Each differs from the default in one way, and learns from the same answers for the same number of steps. They are then
timed side by side on the validation prompts. It resumes, and an architecture that is finished is not trained again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.measuring.evaluation import compare
from draftline_inference.measuring.figures import Estimate
from draftline_inference.training.recipe import Architecture, Recipe
from draftline_inference.training.train import TrainingJob, train

KINDS = ("code", "maths", "chat")
VALIDATION = [Path(__file__).with_name("validation") / f"{kind}.jsonl" for kind in KINDS]
CANDIDATES = {
    "default": (Architecture(), Recipe()),
    "1-layer": (Architecture(layers=1), Recipe()),
    "3-layers": (Architecture(layers=3), Recipe()),
    "shared-key-heads": (Architecture(shares_key_heads=True), Recipe()),
    "block-8": (Architecture(block_size=8), Recipe()),
    "no-state-loss": (Architecture(), Recipe(state_weight=0)),
    "labels-only": (Architecture(), Recipe(label_share=1)),
    "even-weights": (Architecture(), Recipe(weight_after_a_miss=1)),
    "late-taps": (Architecture(taps=(1, 19, 24, 28)), Recipe()),
    "another-seed": (Architecture(), Recipe()),  # shows how much of a difference is chance
}
EVERY_TAP = Architecture(taps=(1, 10, 19, 24, 27, 28))


def validation_file(work: Path, each: int = 4) -> Path:
    """Write a few validation prompts to a file. They only scale each selector: the timed run compares designs."""
    work.mkdir(parents=True, exist_ok=True)
    lines = [line for path in VALIDATION for line in path.read_text(encoding="utf-8").splitlines(True)[:each]]
    (path := work / "validation.jsonl").write_text("".join(lines), encoding="utf-8")
    return path


def require_same_run(work: Path, settings: str) -> None:
    """Refuse a folder with other settings. Finished designs are reused, so all must have had the same training."""
    if not (marker := work / "search.txt").exists():
        marker.write_text(settings)
    if (before := marker.read_text()) != settings:
        raise SystemExit(f"{work} holds a search with {before}. Use those, or another folder.")


def shown(figure: Estimate) -> str:
    return f"{figure.value:.2f} ({figure.low:.2f} to {figure.high:.2f})"


def main(options: argparse.Namespace) -> None:
    work, names = options.work, options.names or list(CANDIDATES)
    folders = {"prompts": options.prompts, "out": work, "work": work, "validation": validation_file(work)}
    shared = TrainingJob(
        model=DEFAULT_MODEL, max_tokens=128, steps=options.steps, limit=options.limit, validations=1, **folders
    )
    require_same_run(work, f"--steps {options.steps} --limit {options.limit}")
    # The prompts are answered once, with the taps of all the designs.
    train(replace(shared, out=work / "every-tap", architecture=EVERY_TAP, steps=1), lambda _: None)
    for name in names:
        architecture, recipe = CANDIDATES[name]
        if not (work / name / "config.json").exists():
            job = replace(
                shared, out=work / name, architecture=architecture, recipe=recipe, seed=int(name == "another-seed")
            )
            card = train(job, lambda _: None)
            print(f"{name}: acceptance length {card.validation_acceptance_length}, {card.minutes} minutes", flush=True)
    if options.timed:
        drafters = [str(work / name) for name in names]
        timed = compare(DEFAULT_MODEL, drafters, VALIDATION, lambda _: None, max_tokens=128, limit=options.timed)
        for file in timed.files:
            for each in file.drafters:
                print(
                    f"{file.name} {each.name}: acceptance length {shown(each.acceptance_length)},",
                    f"speed over {names[0]} {shown(each.over_first)}",
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CANDIDATES)} (default: all)")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--limit", type=int, default=1152, help="prompts to learn from")
    parser.add_argument("--timed", type=int, default=24, help="prompts of each kind to time, or 0 for none")
    main(parser.parse_args())
