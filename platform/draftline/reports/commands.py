"""`draftline admin`'s commands for the pools' margins."""

from datetime import datetime
from typing import Annotated

import typer

from draftline.core.commands import Result, command, table
from draftline.reports import margins
from draftline.reports.margins import Earnings, Use
from draftline.reports.usage_api import Margins
from draftline_billing.money import format_usd

app = typer.Typer()


_DAY = ["%Y-%m-%d"]


@command(app, name="margins")
def show_margins(
    days: Annotated[int | None, typer.Option(metavar="N", help="The last N, with today.", show_default="30")] = None,
    start: Annotated[datetime | None, typer.Option(formats=_DAY, help="The first day.")] = None,
    end: Annotated[datetime | None, typer.Option(formats=_DAY, help="The last day.", show_default="today")] = None,
) -> Result:
    """Show each pool's revenue, cost, margin and use, over whole UTC days."""
    found = margins.report(days=days, start=start.date() if start else None, end=end.date() if end else None)
    rows = [*(_row(each.pool or "(no pool)", each) for each in found.pools), _row("(all)", found.total)]
    heading = f"From {found.start} to {found.end}, in UTC. Revenue includes spent promo credit."
    return Result(Margins(found).data, f"{heading}\n{table(rows)}")


def _row(name: str, margin: Earnings) -> dict[str, object]:
    share, unit_nanos, use = margin.margin_share, margin.cost_per_million_tokens_nanos, margin.use
    return {
        "pool": name,
        "revenue": _rounded(margin.revenue_nanos),
        "written off": _rounded(margin.written_off_nanos),
        "GPU-hours": f"{margin.gpu_hours:,.1f}",
        "cost": _rounded(margin.gpu_cost_nanos),
        "margin": _rounded(margin.margin_nanos),
        "share": None if share is None else f"{share:,.1%}",
        "tokens": f"{margin.tokens:,}",
        "cost a million": None if unit_nanos is None else _rounded(unit_nanos),
        "batches added": _rounded(margin.batch_margin_nanos),
        **{part: use and f"{getattr(use, part):.1%}" for part in Use._fields},
    }


def _rounded(nanos: int) -> str:
    """An amount in dollars, to the cent, or under a dollar to the millionth. --json is exact."""
    return format_usd(round(nanos, -7 if abs(nanos) >= 10**9 else -3))
