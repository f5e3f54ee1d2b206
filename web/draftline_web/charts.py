"""The overview's charts, as the numbers that its script draws."""

from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

from draftline.reports.over_time import Report
from draftline.usage.totals import Totals
from draftline_billing.money import NANOS_PER_USD

LINES: dict[str, dict[str, Callable[[Totals], float | None]]] = {
    "spend": {"Spend": lambda sums: sums.cost_nanos / NANOS_PER_USD},
    "tokens": {"Output": lambda sums: sums.completion_tokens, "Input": lambda sums: sums.prompt_tokens},
    "speed": {
        "Median": lambda sums: sums.median_tokens_per_second,
        "Slowest tenth": lambda sums: sums.slow_tokens_per_second,
    },
    "first-token": {
        "Median": lambda sums: sums.median_first_token_ms,
        "Slowest tenth": lambda sums: sums.slow_first_token_ms,
    },
    "acceptance": {"Acceptance length": lambda sums: sums.acceptance_length},
    "errors": {"Errors": lambda sums: sums.errors},
}


def series(report: Report, period: str, zone: ZoneInfo) -> dict[str, Any]:
    return {
        "period": period,
        "zone": zone.key,
        "times": [int(start.timestamp()) for start in report.buckets],
        "charts": {
            chart: {label: list(map(read, report.buckets.values())) for label, read in lines.items()}
            for chart, lines in LINES.items()
        },
    }
