"""The thread that commits money. It takes, resizes and settles holds, and all that wait share one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey
from draftline.core import metrics
from draftline.core.errors import DraftlineError
from draftline.gateway.database import DatabaseThread, Work, write_turn
from draftline.usage import settling
from draftline.usage.models import Receipt
from draftline.usage.settling import ReceiptFields
from draftline_billing.ledger import holds
from draftline_billing.ledger.holds import Cover
from draftline_billing.ledger.journal import Journal, open_journal


@dataclass(slots=True)
class HoldChange(Work):
    wallet_id: int
    fields: ReceiptFields

    @property
    def request_id(self) -> str:
        return str(self.fields["request_id"])

    @property
    def spender(self) -> str:
        return credentials.spender(self.fields["key_id"])


@dataclass(slots=True)
class Admit(HoldChange):
    least_nanos: int
    wanted_nanos: int


@dataclass(slots=True)
class Resize(HoldChange):
    wanted_nanos: int
    used_nanos: int


@dataclass(slots=True)
class Settle(HoldChange):
    @property
    def final_fields(self) -> ReceiptFields:
        """The receipt's fields. A request that gave up waiting has told its client that it failed, so it is free."""
        return {**self.fields, **settling.failure("overloaded")} if self.withdrawn else self.fields


class Committer(DatabaseThread[HoldChange]):
    max_batch = 256

    async def admit(self, change: Admit) -> Cover:
        self._refuse_when_full()  # resizing and settling are bounded by the requests already admitted
        cover: Cover = await self._submit(change)
        return cover

    async def resize(self, change: Resize) -> Cover:
        cover: Cover = await self._submit(change)
        return cover

    async def settle(self, change: Settle) -> Receipt:
        receipt: Receipt = await self._submit(change)
        return receipt

    def _do(self, batch: Sequence[HoldChange]) -> list[Any]:
        with metrics.COMMIT_TIME.time(), write_turn():
            results = commit(batch)
        metrics.COMMITTED_CHANGES.inc(len(batch))
        return results


def commit(changes: Sequence[HoldChange]) -> list[Cover | Receipt | DraftlineError]:
    """Make the changes in one transaction. Making one again, as after a commit whose answer was lost, does nothing."""
    results: dict[int, Cover | Receipt | DraftlineError] = {}
    wallet_ids, spenders = {change.wallet_id for change in changes}, {change.spender for change in changes}
    with open_journal(wallet_ids, {change.request_id for change in changes}, spenders) as journal:
        # Credit that comes free goes first to running requests, and only then to new ones.
        settles = {index: change.final_fields for index, change in enumerate(changes) if isinstance(change, Settle)}
        results.update(zip(settles, settling.settle(journal, list(settles.values())), strict=True))
        results.update((index, _resize(journal, c)) for index, c in enumerate(changes) if isinstance(c, Resize))
        admissions = {index: change for index, change in enumerate(changes) if isinstance(change, Admit)}
        results.update(zip(admissions, _admit(journal, list(admissions.values())), strict=True))
    return [results[index] for index in range(len(changes))]


def _resize(journal: Journal, change: Resize) -> Cover:
    return holds.resize(
        journal,
        change.request_id,
        wanted_nanos=change.wanted_nanos,
        used_nanos=change.used_nanos,
        notes=change.fields,
    )


def _admit(journal: Journal, changes: Sequence[Admit]) -> list[Cover | DraftlineError]:
    if not changes:
        return []
    # The gateway remembers keys for a moment. Asking again here is what makes revoking act at once.
    usable = credentials.usable_among({change.fields["key_id"] for change in changes})
    return [_take(journal, change) if change.fields["key_id"] in usable else _unusable(change) for change in changes]


def _unusable(change: Admit) -> DraftlineError:
    key = ApiKey.objects.get(pk=change.fields["key_id"])
    return credentials.invalid_key(credentials.why_unusable(key) or "This API key had expired. Try again.")


def _take(journal: Journal, change: Admit) -> Cover:
    if change.withdrawn:
        return Cover(None, 0)
    return holds.take(
        journal,
        change.wallet_id,
        change.request_id,
        least_nanos=change.least_nanos,
        wanted_nanos=change.wanted_nanos,
        notes=change.fields,
        spender=change.spender,
    )
