"""Finding a receipt, reading its speculation figures, and counting it in the metrics."""

from typing import Any

from draftline.accounts.models import Organisation
from draftline.core import metrics, request_ids
from draftline.usage.models import Receipt
from draftline_billing.money import NANOS_PER_USD

_DRAFT_COUNTERS = {"steps": metrics.SPECULATION_STEPS, "drafted": metrics.DRAFTED, "accepted": metrics.ACCEPTED}


def find(organisation: Organisation, any_id: str) -> Receipt | None:
    """The receipt with this response `id` or `x-request-id`. The two have the same digits."""
    request_id = request_id_in(any_id)
    return organisation.receipts.filter(request_id=request_id).first() if request_id else None


def request_id_in(any_id: str) -> str | None:
    return parsed.request_id if (parsed := request_ids.parse(any_id)) else None


def speculation(receipt: Receipt) -> dict[str, Any] | None:
    if not receipt.speculation_mode:
        return None
    return {
        "mode": receipt.speculation_mode,
        "steps": receipt.steps,
        "drafted": receipt.drafted,
        "accepted": receipt.accepted,
        "acceptance_length": receipt.acceptance_length,
        **({} if receipt.proposers is None else {"proposers": receipt.proposers}),
    }


def _count_drafts(receipt: Receipt) -> None:
    """Count a receipt's drafts by proposer. The rest, such as passes without a draft, count as the drafter's."""
    for figure, counter in _DRAFT_COUNTERS.items():
        others = {name: part[figure] for name, part in (receipt.proposers or {}).items() if name != "drafter"}
        for proposer, amount in (others | {"drafter": getattr(receipt, figure) - sum(others.values())}).items():
            if amount > 0:
                metrics.series(counter, receipt.model, receipt.pool, proposer).inc(amount)


def add_to_metrics(receipt: Receipt) -> None:
    served = receipt.model, receipt.pool
    tiered, outcome = (*served, str(receipt.service_tier)), str(receipt.outcome)
    metrics.series(metrics.TIER_RECEIPTS, *tiered, outcome).inc()
    sums = [
        (metrics.CHARGED, served, receipt.cost_nanos / NANOS_PER_USD),
        (metrics.WRITTEN_OFF, served, receipt.written_off_nanos / NANOS_PER_USD),
        (metrics.TIER_CHARGED, tiered, receipt.cost_nanos / NANOS_PER_USD),
        (metrics.TIER_SLOT_TIME, tiered, receipt.slot_ms / 1000),
    ]
    for counter, labels, amount in sums:
        if amount:
            metrics.series(counter, *labels).inc(amount)
    if receipt.is_deferred:
        return
    metrics.series(metrics.REQUESTS, *served, outcome).inc()
    tokens = {"prompt": receipt.prompt_tokens, "cached": receipt.cached_tokens, "completion": receipt.completion_tokens}
    for kind, count in tokens.items():
        if count:
            metrics.series(metrics.TOKENS, *served, kind).inc(count)
    if receipt.drafted:
        _count_drafts(receipt)
    for histogram, milliseconds in (
        (metrics.QUEUE_TIME, receipt.queue_ms),
        (metrics.FIRST_TOKEN_TIME, receipt.first_token_ms),
    ):
        if milliseconds is not None and receipt.was_awaited:
            metrics.series(histogram, *served).observe(milliseconds / 1000)
    if receipt.was_awaited and (speed := receipt.tokens_per_second):
        metrics.series(metrics.SPEED, *served).observe(speed)
