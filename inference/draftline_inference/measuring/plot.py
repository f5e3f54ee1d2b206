"""An evaluation as a picture: for each file of prompts, acceptance along the block, and speed."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from draftline_inference.core.errors import InferenceError
from draftline_inference.measuring.figures import Evaluation

FORMATS = (".png", ".svg", ".pdf")


def check_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS or not path.absolute().parent.is_dir():
        raise InferenceError(
            f"Cannot draw to {path}. Name a file in an existing folder, ending in {' or '.join(FORMATS)}."
        )


def draw(evaluation: Evaluation, path: Path) -> None:
    figure = Figure(figsize=(max(6, 3.6 * len(evaluation.files)), 6), layout="constrained")
    grid = figure.subplots(2, len(evaluation.files), squeeze=False, sharey="row", height_ratios=(3, 2))
    for file, along, speeds in zip(evaluation.files, *grid, strict=True):
        for index, drafter in enumerate(file.drafters):
            shares, colour = drafter.acceptance_by_position, f"C{index}"
            positions = range(1, len(shares) + 1)
            along.plot(positions, [each.value for each in shares], "o-", color=colour, label=_plain(drafter.name))
            along.fill_between(
                positions,
                [each.low for each in shares],
                [each.high for each in shares],
                color=colour,
                alpha=0.2,
                linewidth=0,
            )
            speedup = drafter.speedup
            errors = [[max(0, speedup.value - speedup.low)], [max(0, speedup.high - speedup.value)]]
            speeds.bar_label(speeds.bar(index, speedup.value, 0.6, yerr=errors, color=colour), fmt="%.2fx")
        along.set(title=_plain(file.name), xlabel="position in the block", ylim=(0, 1))
        along.xaxis.set_major_locator(MaxNLocator(integer=True))
        along.yaxis.set_major_formatter(PercentFormatter(1))
        speeds.axhline(1, color="grey", linewidth=1, linestyle="--")
        speeds.set_xticks(range(len(file.drafters)), [f"{each.acceptance_length.value:.2f}" for each in file.drafters])
        speeds.set(xlabel="acceptance length", ymargin=0.15)
    grid[0, 0].set_ylabel("passes that keep the draft")
    grid[1, 0].set_ylabel("speed over no drafter")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise InferenceError(f"Cannot write {path}: {error.strerror}. Choose another --plot.") from None


def _plain(name: str) -> str:
    return name.replace("$", r"\$")  # or it would be read as mathematics
