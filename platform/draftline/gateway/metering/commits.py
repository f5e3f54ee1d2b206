"""What requests ask of the books, and how any number of such orders become one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey
from draftline.core.errors import DraftlineError
from draftline.usage import settling
from draftline.usage.models import Receipt
from draftline.usage.settling import Facts
from draftline_billing import holds
from draftline_billing.holds import Cover
from draftline_billing.journal import Journal, open_journal


@dataclass(slots=True)
class _ForRequest:
    wallet_id: int
    facts: Facts
    # Set when the request gave up waiting, and told its client that it had failed.
    withdrawn: bool = field(default=False, kw_only=True)

    @property
    def request_id(self) -> str:
        return str(self.facts["request_id"])

    @property
    def spender(self) -> str:
        return credentials.spender(self.facts["key_id"])


@dataclass(slots=True)
class Admit(_ForRequest):
    least_nanos: int
    wanted_nanos: int


@dataclass(slots=True)
class Resize(_ForRequest):
    wanted_nanos: int
    used_nanos: int


@dataclass(slots=True)
class Settle(_ForRequest):
    @property
    def final_facts(self) -> Facts:
        return {**self.facts, **settling.failure("overloaded")} if self.withdrawn else self.facts


Order = Admit | Resize | Settle


def commit(orders: Sequence[Order]) -> list[Cover | Receipt | DraftlineError]:
    """A result for each order. Carrying an order out again, as after a lost commit, changes nothing more."""
    results: dict[int, Cover | Receipt | DraftlineError] = {}
    wallet_ids, spenders = {order.wallet_id for order in orders}, {order.spender for order in orders}
    with open_journal(wallet_ids, {order.request_id for order in orders}, spenders) as journal:
        # Credit that comes free goes first to running requests, and only then to new ones.
        settles = {index: order.final_facts for index, order in enumerate(orders) if isinstance(order, Settle)}
        results.update(zip(settles, settling.settle(journal, list(settles.values())), strict=True))
        results.update((index, _resize(journal, o)) for index, o in enumerate(orders) if isinstance(o, Resize))
        admissions = {index: order for index, order in enumerate(orders) if isinstance(order, Admit)}
        results.update(zip(admissions, _admit(journal, list(admissions.values())), strict=True))
    return [results[index] for index in range(len(orders))]


def _resize(journal: Journal, order: Resize) -> Cover:
    return holds.resize(
        journal,
        order.request_id,
        wanted_nanos=order.wanted_nanos,
        used_nanos=order.used_nanos,
        notes=order.facts,
    )


def _admit(journal: Journal, orders: Sequence[Admit]) -> list[Cover | DraftlineError]:
    if not orders:
        return []
    # The gateway remembers keys for a moment. Asking again here is what makes revoking act at once.
    usable = credentials.usable_among({order.facts["key_id"] for order in orders})
    return [_take(journal, order) if order.facts["key_id"] in usable else _unusable(order) for order in orders]


def _unusable(order: Admit) -> DraftlineError:
    key = ApiKey.objects.get(pk=order.facts["key_id"])
    return credentials.invalid_key(credentials.why_unusable(key) or "This API key had expired. Try again.")


def _take(journal: Journal, order: Admit) -> Cover:
    if order.withdrawn:
        return Cover(None, 0)
    return holds.take(
        journal,
        order.wallet_id,
        order.request_id,
        least_nanos=order.least_nanos,
        wanted_nanos=order.wanted_nanos,
        notes=order.facts,
        spender=order.spender,
    )
