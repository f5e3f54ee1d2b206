"""The thread that commits money. It takes, resizes and settles holds, and all that wait share one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey
from draftline.core import metrics
from draftline.core.errors import DraftlineError, database_unavailable, unavailable
from draftline.gateway.database import DatabaseThread, write_turn
from draftline.gateway.metering.wallet_queue import Skipped, WalletQueue, WalletWork
from draftline.usage import settling
from draftline.usage.idempotency import Attempt, Attempts
from draftline.usage.models import Receipt
from draftline.usage.settling import ReceiptFields
from draftline_billing.ledger import holds
from draftline_billing.ledger.holds import Cover
from draftline_billing.ledger.journal import Journal, open_journal

MAX_QUEUED_FOR_A_WALLET = 1024  # a quarter of the queue


@dataclass(slots=True)
class HoldChange(WalletWork):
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
    attempt: Attempt | None = None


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
    commits = 0  # so far, by all of a process's: while it grows, the database answers

    def __init__(self) -> None:
        self._queue = WalletQueue[HoldChange]()
        super().__init__(self._queue)

    async def admit(self, change: Admit) -> Cover:
        # Resizing and settling are bounded by the requests already admitted. Every wallet has room for one change.
        if queued := self._queue.size_for(change.wallet_id):
            self._refuse_when_full()
        if queued >= MAX_QUEUED_FOR_A_WALLET:
            raise unavailable("Too many of your organisation's requests are waiting to start.")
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
        Committer.commits += 1
        metrics.COMMITTED_CHANGES.inc(sum(result is not Skipped.LOCKED for result in results))
        return results


class LineCommitter(Committer):
    """Commits for batches' lines. A live request then waits for one only to have the same wallet, or SQLite's lock."""

    connects_at_once = False


def commit(changes: Sequence[HoldChange]) -> list[Cover | Receipt | DraftlineError | Skipped]:
    """Make the changes in one transaction. Making one again, as after a commit whose answer was lost, does nothing."""
    results: dict[int, Cover | Receipt | DraftlineError] = {}
    # The gateway remembers keys for a moment. Asking again here is what makes revoking act at once.
    key_ids = {change.fields["key_id"] for change in changes if isinstance(change, Admit)}
    with open_journal(
        {change.wallet_id for change in changes},
        {change.request_id for change in changes},
        {change.spender for change in changes if not isinstance(change, Settle)},
        also_read=[credentials.usable_among(key_ids)] if key_ids else [],
        skip_locked=True,
    ) as journal:
        ours = [(index, change) for index, change in enumerate(changes) if change.wallet_id in journal.wallets]
        # Credit that comes free goes first to running requests, and only then to new ones.
        settles = {index: change.final_fields for index, change in ours if isinstance(change, Settle)}
        receipts = settling.settle(journal, list(settles.values()))
        results.update(zip(settles, receipts, strict=True))
        results.update((index, _resize(journal, change)) for index, change in ours if isinstance(change, Resize))
        refusals = _refusals(key_ids - journal.also_read[0]) if key_ids else {}
        admits = {index: change for index, change in ours if isinstance(change, Admit)}
        attempts = Attempts([change.attempt for change in admits.values() if change.attempt], receipts, journal.now)
        for index, change in admits.items():
            refusal = refusals.get(change.fields["key_id"])
            results[index] = credentials.invalid_key(refusal) if refusal else _take(journal, change, attempts)
        attempts.save()
    return [results.get(index) or _locked_out(change) for index, change in enumerate(changes)]


def _locked_out(change: HoldChange) -> DraftlineError | Skipped:
    """A change waits for its wallet for as long as its request does, and a settlement for good."""
    return database_unavailable() if change.withdrawn and not isinstance(change, Settle) else Skipped.LOCKED


def _resize(journal: Journal, change: Resize) -> Cover:
    return holds.resize(
        journal,
        change.request_id,
        wanted_nanos=change.wanted_nanos,
        used_nanos=change.used_nanos,
        notes=change.fields,
    )


def _refusals(key_ids: set[int]) -> dict[int, str]:
    """Why each of these keys cannot be used."""
    keys = ApiKey.objects.in_bulk(key_ids) if key_ids else {}
    return {pk: credentials.why_unusable(keys[pk]) or credentials.WAS_EXPIRED for pk in key_ids}


def _take(journal: Journal, change: Admit, attempts: Attempts) -> Cover | DraftlineError:
    if change.withdrawn:
        return Cover(None, 0)
    if change.attempt and (refusal := attempts.refusal_of(change.attempt)):
        return refusal
    cover = holds.take(
        journal,
        change.wallet_id,
        change.request_id,
        least_nanos=change.least_nanos,
        wanted_nanos=change.wanted_nanos,
        notes=change.fields,
        spender=change.spender,
    )
    if change.attempt and cover.held_nanos is not None:
        attempts.add(change.attempt)
    return cover
