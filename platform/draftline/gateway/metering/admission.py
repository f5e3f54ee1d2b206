"""Takes a request's first hold, or says why not."""

import asyncio
import time

from django.conf import settings

from draftline.catalogue.snapshot import FleetSnapshot
from draftline.core.errors import DraftlineError
from draftline.gateway.callers import Caller
from draftline.gateway.limits import too_many
from draftline.gateway.metering.meter import Meter
from draftline.gateway.metering.prompt_size import PromptSize
from draftline.gateway.sink import BatchSink, HungUp, Sink
from draftline_billing.ledger.holds import STOPPED, Cover
from draftline_billing.models import WHOLE_WALLET
from draftline_billing.money import format_usd
from draftline_billing.prices import Tokens

# An estimate can be several times too high. It is held uncounted only where that cannot crowd other requests out.
ESTIMATE_HEADROOM = 10
WAIT_SECONDS = 10.0
RETRY_SECONDS = 0.2


def refuse_unless_free(caller: Caller, fleet: FleetSnapshot, sink: Sink) -> None:
    """Refuse an empty wallet before its body is read, unless the body might name a model that costs nothing."""
    if caller.is_stopped:
        raise _out_of_credit(STOPPED, sink)
    line_nanos = caller.credit_line_nanos
    if not fleet.has_free_input(caller.organisation_id):
        raise _out_of_credit(Cover(None, caller.balance_nanos + line_nanos, None, line_nanos), sink)


async def admit(meter: Meter, prompt: PromptSize, sink: Sink, caller: Caller) -> Cover:
    known_nanos = sink.least_nanos if isinstance(sink, BatchSink) else 0
    if not prompt.is_exact:
        ample_nanos = ESTIMATE_HEADROOM * meter.ahead_of(Tokens(prompt.at_most))
        cover = await meter.open(prompt.at_most, least_nanos=max(ample_nanos, known_nanos))
        if cover.held_nanos is not None:
            return cover
        if cover.limit_nanos < max(meter.least_for(1), known_nanos):
            raise _out_of_credit(cover, sink)
        await prompt.count()

    least_nanos = max(meter.least_for(prompt.to_hold), known_nanos)
    deadline = time.monotonic() + (0 if caller.never_queues and not caller.is_batch else WAIT_SECONDS)
    while (cover := await meter.open(prompt.at_most, least_nanos=least_nanos)).held_nanos is None:
        if cover.limit_nanos < least_nanos:
            raise _out_of_credit(cover, sink)
        if time.monotonic() >= deadline:
            raise too_many(f"Your running requests hold all of your {'budget' if cover.budget else 'credit'}.", 1)
        await asyncio.sleep(RETRY_SECONDS)
        if sink.gone().done():
            raise HungUp
    return cover


def _out_of_credit(cover: Cover, sink: Sink) -> DraftlineError:
    if cover.is_stopped:
        message = f"Your requests are stopped, as an invoice is overdue. Pay it at {sink.site}/invoices/."
    elif cover.budget is None and cover.credit_line_nanos:
        message = (
            f"Your balance of {format_usd(cover.limit_nanos - cover.credit_line_nanos)} and your credit line of "
            f"{format_usd(cover.credit_line_nanos)} cannot pay for this request. Pay an invoice or add credit at "
            f"{sink.site}/credits/, or ask for a higher line."
        )
    elif cover.budget is None:
        how = "buy some" if settings.STRIPE_SECRET_KEY else "ask an admin"
        message = (
            f"Your balance of {format_usd(cover.limit_nanos)} cannot pay for this request. "
            f"To add credit, {how} or redeem a promo code at {sink.site}/credits/."
        )
    else:
        budget, resets_at = cover.budget.budget, cover.budget.resets_at
        is_cap = budget.spender == WHOLE_WALLET
        name = f"Your organisation's {budget.period} cap" if is_cap else f"This key's {budget.period} budget"
        reset = f"It resets at {resets_at:%Y-%m-%dT%H:%M:%SZ}." if resets_at else "It does not reset."
        message = (
            f"{name} of {format_usd(budget.limit_nanos)} has {format_usd(cover.limit_nanos)} left, which cannot pay "
            f"for this request. {reset} You can raise it at {sink.site}/{'limits' if is_cap else 'keys'}/."
        )
    return DraftlineError(message, status=402, code="insufficient_quota")
