"""Joins stored turns into the conversation that a request goes on from, or that a response was given."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from draftline.core import json_codec, request_ids
from draftline.core.errors import DraftlineError, not_found
from draftline.core.request_ids import ResponseId
from draftline.protocol.types import Json
from draftline.stored_responses.turns import MAX_READ_BYTES, Gone, Reader, TooLarge

PREVIOUS = "previous_response_id"
INPUT_PREFIX = "in_"  # of the ids that input items are given when they are listed
NOT_THERE = "It is unknown, or has expired or been deleted, or was not stored."
_BYTES_A_VALUE = 100  # in memory, and as work
BROKEN = "An earlier turn of its conversation has expired or been deleted."


class History(NamedTuple):
    """A request's items, with no reference left in them."""

    earlier: Sequence[Json]  # those that come before its `input`
    own: Sequence[Json]
    goes_on_from: ResponseId | None = None
    already_stored: int = 0  # how many of `own`, from the first
    size: int = 0


def is_reference(item: Json) -> bool:
    kind = item.get("type")
    return kind == "item_reference" or (not kind and "id" in item and item.keys() <= {"id", "type"})


def last_stored_among(items: Sequence[Json]) -> ResponseId | None:
    """The stored response that the latest of these items came from, if any did."""
    ids = (request_ids.parse(item["id"]) for item in reversed(items) if "id" in item)
    return next((each for each in ids if each and each.secret), None)


def as_sent(items: Sequence[Json]) -> tuple[int, str]:
    return len(items), blake2b(json_codec.encode(items), digest_size=16).hexdigest()


def load(organisation_id: int, previous: str | None, items: Sequence[Json], will_store: bool) -> History:
    """The history of a request with this `previous_response_id` and these items."""
    reader, earlier, already_stored = Reader(organisation_id), list[Json](), 0
    last = request_ids.parse(previous) if previous else None
    try:
        if previous:
            earlier = _conversation_through(reader, last)
        own = _resolve_input(reader, items)
    except TooLarge:
        raise too_large(PREVIOUS if previous else "input") from None
    if will_store and not previous and (repeated := _repeated_turn(organisation_id, items)):
        last, already_stored = repeated
    return History(earlier, own, last, already_stored, reader.size)


def input_of(reader: Reader, its_id: ResponseId) -> list[Json]:
    """All that a response was given but its instructions, oldest first. Every item has an id."""
    return _resolved(reader, list(_inputs(reader, reader.read_chain(its_id))))


def too_large(param: str) -> DraftlineError:
    message = f"The stored conversation is over {MAX_READ_BYTES >> 20} MiB, or has too many parts. Start a new one."
    return DraftlineError(message, status=413, code="request_too_large", param=param)


def _conversation_through(reader: Reader, last: ResponseId | None) -> list[Json]:
    cause = NOT_THERE
    try:
        if last:
            return [*input_of(reader, last), *reader.turns[last].output]
    except Gone as gone:
        cause = NOT_THERE if gone.its_id == last else BROKEN
    message = f"The previous response was not found. {cause} Send the whole conversation in `input`."
    raise DraftlineError(message, code="previous_response_not_found", param=PREVIOUS)


def _resolve_input(reader: Reader, items: Sequence[Json]) -> list[Json]:
    try:
        return _resolved(reader, items)
    except _NoSuchItem as missing:
        param = f"input[{missing.index}]"
        raise not_found(f"The item in `{param}` was not found. {NOT_THERE} Send the item whole.", param) from None


def _repeated_turn(organisation_id: int, items: Sequence[Json]) -> tuple[ResponseId, int] | None:
    """The stored turn whose whole input these items begin with, and its length.

    Many clients send everything again with each turn. Storing only the rest keeps the space in proportion.
    """
    if last := last_stored_among(items):
        with suppress(Gone, TooLarge):
            reader = Reader(organisation_id)
            reader.read_chain(last)  # it must be whole, or the new turn would be broken from the start
            if (sent := reader.turns[last].sent) and sent == as_sent(items[: sent[0]]):
                return last, sent[0]
    return None


def _inputs(reader: Reader, chain: Sequence[ResponseId]) -> Iterator[Json]:
    for before, its_id in zip([None, *chain], chain, strict=False):
        if before and reader.turns[its_id].follows_output:
            yield from reader.turns[before].output
        yield from _own_input(reader, its_id)


def _own_input(reader: Reader, its_id: ResponseId) -> Iterator[Json]:
    for index, item in enumerate(reader.turns[its_id].input):
        yield item if item.get("id") or is_reference(item) else {**item, "id": its_id.with_prefix(INPUT_PREFIX, index)}


class _NoSuchItem(Gone):
    def __init__(self, its_id: ResponseId, index: int) -> None:
        super().__init__(its_id)
        self.index = index


def _resolved(reader: Reader, items: Sequence[Json]) -> list[Json]:
    """The items, with each reference replaced by the item that it names."""
    no_turn = ResponseId("")
    turn_of = {at: request_ids.parse(item.get("id")) or no_turn for at, item in enumerate(items) if is_reference(item)}
    try:
        reader.read(turn_of.values())
    except Gone as gone:
        raise _NoSuchItem(gone.its_id, next(at for at, each in turn_of.items() if each == gone.its_id)) from None
    by_id = {  # an id counts only in the turn that made it: another may hold an edited copy
        (its_id, item["id"]): item
        for its_id in set(turn_of.values())
        for item in (*_own_input(reader, its_id), *reader.turns[its_id].output)
        if isinstance(item.get("id"), str) and not is_reference(item)
    }
    resolved, seen = list(items), set[tuple[ResponseId, str]]()
    for at, its_id in turn_of.items():
        if (name := (its_id, items[at]["id"])) not in by_id:
            raise _NoSuchItem(its_id, at)
        if name in seen:  # or a small body could name one large item a hundred thousand times
            written = json_codec.encode(by_id[name])
            reader.count(len(written) + _BYTES_A_VALUE * written.count(b","))
        seen.add(name)
        resolved[at] = by_id[name]
    return resolved
