"""The limit on wrong promo codes. It is counted in SQL, so all processes share it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from django.db import transaction

from draftline_billing import promos
from draftline_billing.database import database_now, exclusive_transaction
from draftline_billing.errors import BillingError
from draftline_billing.models import WrongGuess

WINDOW = timedelta(minutes=15)
WALLET_GUESSES = 10
NETWORK_GUESSES = 30  # more, because an office shares one address


class TooManyGuesses(BillingError):
    def __init__(self, wait: timedelta) -> None:
        self.retry_after_seconds = math.ceil(wait.total_seconds())
        minutes = math.ceil(self.retry_after_seconds / 60)
        when = "a minute" if minutes == 1 else f"{minutes} minutes"
        super().__init__("rate_limit_exceeded", f"Too many wrong promo codes were tried. Try again in {when}.")


@contextmanager
def limited(wallet_id: int, network: str | None) -> Iterator[None]:
    """Run one attempt at a code, in a transaction. Past the limit even a right code is refused.

    A wrong guess is committed before its refusal is raised, so a transaction around this must catch that refusal.
    """
    allowances = {f"wallet:{wallet_id}": WALLET_GUESSES}
    if network is not None:
        allowances[f"network:{network}"] = NETWORK_GUESSES
    with ExitStack() as locks:
        # A guesser's attempts take turns, or many could pass the check before the first was counted.
        for guesser in allowances:
            locks.enter_context(exclusive_transaction(f"guesses of {guesser}"))
        if wait := max(_wait(guesser, allowed) for guesser, allowed in allowances.items()):
            raise TooManyGuesses(wait)
        try:
            with transaction.atomic():
                yield
            return
        except BillingError as refusal:
            if refusal.code != promos.NOT_FOUND:
                raise
            wrong_guess = refusal
        _count(list(allowances))
    raise wrong_guess


def _wait(guesser: str, allowed: int) -> timedelta:
    now = database_now()
    newest = list(WrongGuess.objects.filter(guesser=guesser, expires_at__gt=now).order_by("-expires_at")[:allowed])
    return newest[-1].expires_at - now if len(newest) == allowed else timedelta()


def _count(guessers: list[str]) -> None:
    now = database_now()
    WrongGuess.objects.bulk_create(WrongGuess(guesser=guesser, expires_at=now + WINDOW) for guesser in guessers)
    stale = WrongGuess.objects.select_for_update(skip_locked=True).filter(expires_at__lte=now)
    WrongGuess.objects.filter(pk__in=stale.values("pk")).delete()
