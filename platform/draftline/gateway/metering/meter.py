"""One request's hold: taken before it runs, kept ahead of its output, renewed while it lives, and settled once."""

import asyncio
import logging
import random
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from draftline.core.errors import DraftlineError
from draftline.gateway.database import is_outage
from draftline.gateway.metering.commits import Admit, Committer, Resize, Settle
from draftline.usage.idempotency import Attempt
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt
from draftline_billing.ledger.holds import LEASE_SECONDS, Cover
from draftline_billing.models import WHOLE_WALLET
from draftline_billing.prices import Price, Tokens
from draftline_billing.sql import new_row

# How far a hold runs ahead of each choice. It grows when half is left, and shrinks when it is four times too far.
SLICE_TOKENS = 256
REVIEW_TOKENS = 16  # how often that is looked at
RENEW_SECONDS = LEASE_SECONDS / 4
# How long a running request waits for credit that other requests hold.
GROWTH_WAIT_SECONDS = 2.0
# How long a running request waits for a database that has gone, as in a restart.
OUTAGE_WAIT_SECONDS = 15.0
RETRY_SECONDS = 0.2

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


class Meter:
    def __init__(
        self,
        committer: Committer,
        wallet_id: int,
        price: Price,
        pending: PendingReceipt,
        choices: int,
        max_tokens: int | None,
        attempt: Attempt | None = None,
    ) -> None:
        """`max_tokens` is the most output of each choice, or None for no limit."""
        self.price = price
        self.pending = pending
        self.tightest = "balance"  # of the limits on the hold, when it was last resized
        self._committer = committer
        self._wallet_id = wallet_id
        self._choices = choices
        self._attempt = attempt
        self._max_tokens = None if max_tokens is None else max_tokens * choices
        self._held_nanos = 0  # never more than the database holds, even while a resize is on its way
        self._wanted_nanos = 0
        self._slides = True
        self._next_review = 0
        self._lost = False
        self._resizing: asyncio.Task[Cover | Exception] | None = None
        self._renewal: asyncio.TimerHandle | None = None

    @property
    def held_nanos(self) -> int:
        return self._held_nanos

    def ahead_of(self, tokens: Tokens, slices: float = 1) -> int:
        """The hold for these tokens and some more output."""
        completion = tokens.completion + int(slices * SLICE_TOKENS * self._choices)
        if self._max_tokens is not None:
            completion = max(tokens.completion, min(completion, self._max_tokens))
        return self.price.hold_nanos(Tokens(tokens.prompt, completion, tokens.cached))

    def least_for(self, prompt_tokens: int) -> int:
        """The smallest hold that is worth taking: for the prompt, and one token of output if there is to be any."""
        return self.price.hold_nanos(Tokens(prompt_tokens, completion=0 if self._max_tokens == 0 else 1))

    async def open(self, prompt_tokens: int, *, least_nanos: int) -> Cover:
        """Try to take the first hold."""
        self._wanted_nanos = self.ahead_of(Tokens(prompt_tokens))
        cover = await self._committer.admit(
            Admit(self._wallet_id, self.pending.fields(), least_nanos, self._wanted_nanos, self._attempt)
        )
        if cover.held_nanos is not None:
            self._held_nanos = cover.held_nanos
            self._renew_later()
        return cover

    def is_ahead_of(self, tokens: Tokens) -> bool:
        """Whether `cover` would agree with nothing to do, as it does for most chunks."""
        is_due = self._lost or tokens.completion >= self._next_review
        return not is_due and self.price.hold_nanos(tokens) <= self._held_nanos

    async def cover(self, tokens: Tokens) -> bool:
        """Whether the hold covers these running counts, growing it if need be. Only then may the output pass."""
        needed_nanos = self.price.hold_nanos(tokens)
        if needed_nanos > self._held_nanos or self._lost:
            return await self._grow_now(tokens, needed_nanos)
        if not self._slides or tokens.completion < self._next_review:
            return True
        self._next_review = tokens.completion + REVIEW_TOKENS
        soon_short = self._held_nanos < self.ahead_of(tokens, 0.5)
        was_refused = self._held_nanos < self._wanted_nanos  # asking again can wait until there is no choice
        if (soon_short and not was_refused) or self._held_nanos > self.ahead_of(tokens, 4):
            self._start_resize(self.ahead_of(tokens))
        return True

    async def hold_all(self, prompt_tokens: int, ceiling: int) -> int:
        """Hold for a whole answer at once. Returns how many tokens of each choice, up to `ceiling`, are covered."""

        def hold_for(length: int) -> int:
            return self.price.hold_nanos(Tokens(prompt_tokens, length * self._choices))

        self._slides = False
        if self._resizing is not None:
            await asyncio.shield(self._resizing)
        await through_an_outage(lambda: self._resize_now(hold_for(ceiling)))
        if self._lost:
            raise hold_lost()
        return bisect_right(range(1, ceiling + 1), self._held_nanos, key=hold_for)

    async def foresee(self) -> Receipt:
        """The receipt that settling will give, if the hold is not lost meanwhile."""
        if self._resizing is not None:
            await asyncio.shield(self._resizing)
        self._wanted_nanos = self._held_nanos  # so that a renewal changes nothing
        cost_nanos = min(self.price.cost_nanos(self.pending.tokens), self._held_nanos)
        return new_row(Receipt, **self.pending.fields(), cost_nanos=cost_nanos, settled_at=datetime.now(UTC))

    async def settle(self) -> Receipt:
        if self._renewal is not None:
            self._renewal.cancel()
        if self.pending.stopped_by == "credit":
            self.pending.ran_out = self.tightest
        change = Settle(self._wallet_id, self.pending.fields())
        try:
            return await through_an_outage(lambda: self._committer.settle(change))
        except Exception as error:
            # The lease now runs out, and a sweep writes the request off.
            logger.error("Request %s could not be settled.", change.request_id, exc_info=not is_outage(error))
            message = "The request could not be settled. It is free, unless its receipt at /v1/generation shows a cost."
            raise DraftlineError(message, status=503, code="overloaded", headers={"retry-after": "2"}) from None

    async def _grow_now(self, tokens: Tokens, needed_nanos: int) -> bool:
        if self._resizing is not None:
            await asyncio.shield(self._resizing)
        # Requests that are stuck on each other give up at different times, so each leaves its change to the rest.
        deadline = time.monotonic() + GROWTH_WAIT_SECONDS * random.uniform(0.25, 1)
        while needed_nanos > self._held_nanos and not self._lost:
            cover = await through_an_outage(lambda: self._resize_now(self.ahead_of(tokens)))
            if needed_nanos > self._held_nanos and not self._lost:
                if cover.limit_nanos < needed_nanos or time.monotonic() > deadline:
                    return False
                await asyncio.sleep(RETRY_SECONDS)
        if self._lost:
            raise hold_lost()
        return True

    async def _resize_now(self, wanted_nanos: int) -> Cover:
        result = await asyncio.shield(self._start_resize(wanted_nanos))
        if isinstance(result, Exception):
            raise result
        return result

    def _start_resize(self, wanted_nanos: int) -> asyncio.Task[Cover | Exception]:
        """Start a resize, or return the one that is running: with two at once, their answers could cross."""
        if self._resizing is None:
            self._wanted_nanos = wanted_nanos
            self._held_nanos = min(self._held_nanos, wanted_nanos)
            self._resizing = asyncio.create_task(self._resize(wanted_nanos))
        return self._resizing

    async def _resize(self, wanted_nanos: int) -> Cover | Exception:
        used_nanos = self.price.cost_nanos(self.pending.tokens)
        try:
            cover = await self._committer.resize(
                Resize(self._wallet_id, self.pending.fields(), wanted_nanos, used_nanos)
            )
        except Exception as error:
            return error  # it matters only to a caller that is waiting for the credit
        finally:
            self._resizing = None
        if cover.held_nanos is None:
            self._lost = True
        else:
            self._held_nanos = cover.held_nanos
            spender = cover.budget and cover.budget.budget.spender
            self.tightest = "balance" if spender is None else "cap" if spender == WHOLE_WALLET else "budget"
        return cover

    def _renew_later(self) -> None:
        self._renewal = asyncio.get_running_loop().call_later(RENEW_SECONDS, self._renew)

    def _renew(self) -> None:
        self._start_resize(self._wanted_nanos)
        self._renew_later()


def hold_lost() -> DraftlineError:
    message = "The request lost its hold on your credit, so it was stopped. You were not charged. Try again."
    return DraftlineError(message, status=503, code="overloaded", headers={"retry-after": "1"})


async def through_an_outage(call: Callable[[], Awaitable[Result]]) -> Result:
    deadline = time.monotonic() + OUTAGE_WAIT_SECONDS
    while True:
        try:
            return await call()
        except DraftlineError as error:
            if not is_outage(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_SECONDS)
