"""`draftline pool check`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from draftline.core import startup
from draftline.core.commands import DataDir, Json, report, table
from draftline.core.errors import DraftlineError
from draftline.ops.pool_check.report import CHARTS, CheckOptions, CheckReport, Level
from draftline_billing.money import format_usd

if TYPE_CHECKING:
    from draftline.ops.pool_check.levels import Conversation

app = typer.Typer(help="Qualify a pool before a launch.", no_args_is_help=True)

_DEFAULTS = CheckOptions()


@app.command()
def check(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="POOL")],
    worker: Annotated[str, typer.Option(metavar="URL", show_default="the least busy that is ready")] = "",
    concurrency: Annotated[
        str, typer.Option(metavar="N,N,...", help="The levels to time.", show_default="1, 2, 4, up to its slots")
    ] = "",
    prompts: Annotated[Path | None, typer.Option(help="Prompts like your traffic.", show_default="a mix")] = None,
    rounds: Annotated[int, typer.Option(help="Requests for each client, at each level.")] = _DEFAULTS.rounds,
    max_tokens: int = _DEFAULTS.max_tokens,
    tool_calls: Annotated[int, typer.Option(help="For each kind of tool_choice. 0 skips them.")] = _DEFAULTS.tool_calls,
    min_valid: Annotated[float, typer.Option(help="The share of tool calls that must be valid.")] = _DEFAULTS.min_valid,
    min_speed: Annotated[float, typer.Option(help="Tokens a second, of the median request.")] = _DEFAULTS.min_speed,
    max_first_token: Annotated[float, typer.Option(help="Seconds, of the slowest tenth.")] = _DEFAULTS.max_first_token,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the figures, as .png, .svg or .pdf.")] = None,
    data_dir: DataDir = None,
    as_json: Json = False,
) -> None:
    """Try tool calls and rising load on one of a pool's workers, and recommend a capacity. Exits 1 if it fails."""
    levels = concurrency.replace(",", " ").split()
    if not all(level.isascii() and level.isdecimal() and len(level) < 9 for level in levels):
        raise DraftlineError("Give --concurrency as whole numbers with commas between, as in 1,4,16.")
    if plot:
        _check_plot_path(plot)
    startup.borrow_worker_key()
    startup.open_database()
    from draftline.fleet import lookups
    from draftline.ops.pool_check import runs
    from draftline.ops.pool_check.api import CheckOut

    conversations = _read_conversations(prompts) if prompts else []
    plan = {field: context.params[field] for field in CheckOptions.__struct_fields__}
    plan["concurrency"] = list(map(int, levels))
    pool_check = runs.create(lookups.find_pool(name), None, plan, starts_now=True)
    runs.run(pool_check, conversations, lambda step: print(step, file=sys.stderr))
    if (found := runs.report_of(pool_check)) is None:
        raise DraftlineError(pool_check.failure)
    report(as_json, CheckOut(pool_check).data, _report_text(found))
    if plot:
        _plot(found, name, plot)
    if found.faults:
        raise typer.Exit(1)


def _read_conversations(path: Path) -> list["Conversation"]:
    from draftline.ops.pool_check.levels import message_of
    from draftline_inference.prompts.files import read_prompts

    conversations: list[Conversation] = []
    for prompt in read_prompts(path):
        if prompt.fields or any(each["role"] not in ("system", "user", "assistant") for each in prompt.messages):
            raise DraftlineError(f"{prompt.place}: speed is timed on plain chats. Leave out tools, schemas and `raw`.")
        conversations.append([message_of(each, prompt.place) for each in prompt.messages])
    return conversations


def _report_text(found: CheckReport) -> str:
    lines = [f"The worker {found.worker}", ""]
    for calls in found.calls:
        lines.append(f"Tool calls, {calls.tool_choice}: {calls.valid} of {calls.asked} are valid ({calls.share:.0%}).")
        lines += [f"  {count}: {cause}" for cause, count in calls.faults.items()]
    lines += [*[""] * bool(found.calls), table([_row(level) for level in found.levels]), ""]
    if best := found.recommended:
        cost = f", at {_usd(best.cost_per_million_nanos)} a million" if best.cost_per_million_nanos else ""
        lines.append(
            f"Recommended: --max-concurrency {best.concurrency} for each worker. "
            f"That gives {best.all_tokens_per_second:,.0f} output tokens a second{cost}."
        )
    return "\n".join([*lines, *found.notes, *found.faults, "It failed." if found.faults else "It passed."])


def _row(level: Level) -> dict[str, object]:
    def shown(figure: float | None, places: int = 0) -> str | None:
        return None if figure is None else f"{figure:,.{places}f}"

    return {
        "at once": level.concurrency,
        "first token ms": shown(level.first_token_ms),
        "slowest tenth": shown(level.slow_first_token_ms),
        "tokens/s each": shown(level.tokens_per_second),
        "in all": shown(level.all_tokens_per_second),
        "acceptance": shown(level.acceptance_length, 2),
        "cost a million": level.cost_per_million_nanos and _usd(level.cost_per_million_nanos),
        "objection": level.objection,
    }


def _usd(nanos: int) -> str:
    return format_usd(round(nanos, -6))


def _check_plot_path(path: Path) -> None:
    """Refuse a --plot that cannot be drawn, before minutes of measuring."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not os.access(path.parent, os.W_OK):
        raise DraftlineError("Give --plot a .png, .svg or .pdf file, in a folder that exists and can be written to.")
    if not find_spec("matplotlib"):
        raise DraftlineError("--plot needs matplotlib. Without it, the admin console plots the check.")


def _plot(report: CheckReport, pool: str, path: Path) -> None:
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
