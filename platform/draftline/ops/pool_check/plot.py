"""`draftline pool check --plot`."""

import os
from importlib.util import find_spec
from pathlib import Path

from draftline.core.errors import DraftlineError
from draftline.ops.pool_check.report import CHARTS, Report


def check_target(path: Path) -> None:
    """Before minutes of measuring."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not os.access(path.parent, os.W_OK):
        raise DraftlineError("Give --plot a .png, .svg or .pdf file, in a folder that exists and can be written to.")
    if not find_spec("matplotlib"):
        raise DraftlineError("--plot needs matplotlib. Without it, the admin console plots the check.")


def draw(report: Report, pool: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, levels = Figure((10, 6.5), layout="constrained"), [level.concurrency for level in report.levels]
    for axes, (title, lines) in zip(figure.subplots(2, 2).flat, CHARTS.items(), strict=True):
        for (label, field), colour in zip(lines.items(), ("#0a7264", "#7583bd"), strict=False):
            axes.plot(levels, [getattr(level, field) for level in report.levels], "o-", color=colour, label=label)
        if report.recommended:
            axes.axvline(report.recommended.concurrency, color="grey", linestyle=":", label="Recommended")
        axes.set_xscale("log", base=2)
        axes.set(title=title, xlabel="Requests at once", xticks=levels, xticklabels=levels)
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.suptitle(f"One worker of {pool}", fontweight="bold")
    figure.savefig(path, dpi=120)
