"""Encrypts a turn, and reads turns back for whoever has their ids.

A turn's key comes from its id's secret and from nothing that the operator has. Its `items` hold the secret of the turn
before it, so one id opens a conversation up to that point, and none of what came after.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from hashlib import blake2b
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.core.request_ids import SECRET_CHARACTERS, ResponseId
from draftline.protocol.types import Json
from draftline.stored_responses import stores
from draftline.stored_responses.models import StoredTurn
from draftline_billing.database import execute
from draftline_billing.sql import run_with_blobs

if TYPE_CHECKING:  # every command loads this module, and few need the library
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

Parsed = TypeVar("Parsed")

MAX_READ_BYTES = 32 << 20  # for one request
_ROW_BYTES = 200
_NONCE_BYTES = 12

# A turn and those before it, newest first, for as long as they are there and within the limit.
_CHAIN = """
    WITH RECURSIVE chain (request_id, earlier_id, total) AS (
        SELECT request_id, earlier_id, LENGTH(items) FROM stored_responses_storedturn WHERE request_id = %s
        UNION ALL
        SELECT turn.request_id, turn.earlier_id, total + LENGTH(turn.items)
        FROM chain JOIN stored_responses_storedturn AS turn ON turn.request_id = chain.earlier_id WHERE total <= %s
    ) SELECT request_id FROM chain
"""
_AMONG = "FROM stored_responses_storedturn WHERE request_id IN %s AND organisation_id = %s AND created_at > %s"


class Turn(Struct):
    """The items that one request added to a conversation."""

    input: list[Json]  # as they were sent, but with each image as it was checked
    output: list[Json] = []
    # Its input goes on from the earlier turn's output, as with `previous_response_id`. Otherwise the request sent all
    # of the earlier turn's input again, and `input` is the rest.
    follows_output: bool = False
    # The length and the hash of the request's `input`, if that was its whole conversation.
    sent: tuple[int, str] | None = None


class Gone(Exception):
    """A turn is unknown, expired, deleted or another organisation's, or its secret is wrong. Nobody is told which."""

    def __init__(self, its_id: ResponseId) -> None:
        self.its_id = its_id


class TooLarge(Exception):
    """What a request refers to is over `MAX_READ_BYTES`, or has more values than a body may."""


def seal(
    organisation_id: int, its_id: ResponseId, earlier: ResponseId | None, turn: Turn, response: Json, now: datetime
) -> StoredTurn:
    """The row for a turn. Its response's output goes with its items, and stays in the response only for logprobs."""
    output = [_without_logprobs(item) for item in response["output"]]
    link = (earlier.secret if earlier else "").ljust(SECRET_CHARACTERS).encode()
    written = json_codec.encode(msgspec.structs.replace(turn, output=output))
    if len(items := link + written) > MAX_READ_BYTES - _ROW_BYTES:
        raise TooLarge
    _parsed([written], msgspec.Raw)  # what could not be read back is not stored
    rest = {name: value for name, value in response.items() if name != "output" or value != output}
    row = StoredTurn(
        request_id=its_id.request_id,
        organisation_id=organisation_id,
        earlier_id=earlier.request_id if earlier else "",
        items=_encrypt(its_id, items, b"items"),
        response=_encrypt(its_id, json_codec.encode(rest), b"response"),
        created_at=now,
    )
    row.size = len(row.items) + len(row.response) + _ROW_BYTES
    return row


class Reader:
    """Reads one organisation's turns for one request. Each is read once, and `size` bounds them all."""

    def __init__(self, organisation_id: int) -> None:
        self.store = stores.of(organisation_id)
        self.size = 0
        self.turns: dict[ResponseId, Turn] = {}
        self._oldest = stores.oldest_kept(self.store)

    def count(self, size: int) -> None:
        self.size += size
        if self.size > MAX_READ_BYTES:
            raise TooLarge

    def read(self, ids: Iterable[ResponseId]) -> None:
        """Add these to `turns`."""
        if wanted := [each for each in dict.fromkeys(ids) if each not in self.turns]:
            rows = self._rows({each.request_id for each in wanted})
            self._parse({each: _open(rows, each)[1] for each in wanted})

    def read_chain(self, last: ResponseId) -> list[ResponseId]:
        """Add a turn and all that came before it to `turns`. Returns their ids, the oldest first."""
        rows = self._rows([request_id for (request_id,) in execute(_CHAIN, last.request_id, MAX_READ_BYTES)])
        opened, its_id = dict[ResponseId, bytes](), last
        while its_id.request_id:
            earlier, opened[its_id] = _open(rows, its_id)
            its_id = earlier
        self._parse(opened)
        return list(reversed(opened))

    def response(self, its_id: ResponseId) -> bytes:
        """A response, as it was sent."""
        self.read([its_id])
        rest = msgspec.json.decode(self._response_column(its_id), type=dict[str, msgspec.Raw])
        return json_codec.encode({"output": self.turns[its_id].output, **rest})

    def delete(self, its_id: ResponseId) -> None:
        self._response_column(its_id)  # a receipt's id, which has no secret, deletes nothing
        stores.delete(self.store.pk, StoredTurn.objects.filter(pk=its_id.request_id))

    def _response_column(self, its_id: ResponseId) -> bytes:
        if not (rows := run_with_blobs(f"SELECT response {_AMONG}", [its_id.request_id], self.store.pk, self._oldest)):
            raise Gone(its_id)
        return _decrypt(its_id, rows[0][0], b"response")

    def _rows(self, request_ids: Collection[str]) -> dict[str, tuple[str, bytes]]:
        """By request id, each turn's `earlier_id` and `items`."""
        values = request_ids, self.store.pk, self._oldest
        [(size,)] = execute(f"SELECT COALESCE(SUM(LENGTH(items)), 0) {_AMONG}", *values)
        self.count(size)
        rows = run_with_blobs(f"SELECT request_id, earlier_id, items {_AMONG}", *values)
        return {request_id: (earlier_id, items) for request_id, earlier_id, items in rows}

    def _parse(self, opened: Mapping[ResponseId, bytes]) -> None:
        self.turns.update(zip(opened, _parsed(opened.values(), list[Turn]), strict=True))


def _parsed(turns: Iterable[bytes], shape: type[Parsed]) -> Parsed:
    """Parse turns as one list, so that together they have the limits of one body."""
    try:
        return json_codec.decode(b"[%b]" % b",".join(turns), shape, is_exact=True)
    except DraftlineError:
        raise TooLarge from None


def _open(rows: Mapping[str, tuple[str, bytes]], its_id: ResponseId) -> tuple[ResponseId, bytes]:
    """The id of the turn before this one, which is blank if it is the first, and this one as JSON."""
    if its_id.request_id not in rows:
        raise Gone(its_id)
    earlier_id, sealed = rows[its_id.request_id]
    plain = _decrypt(its_id, sealed, b"items")
    return ResponseId(earlier_id, plain[:SECRET_CHARACTERS].decode()), plain[SECRET_CHARACTERS:]


def _without_logprobs(item: Json) -> Json:
    if item["type"] != "message":
        return item
    return {**item, "content": [{**part, "logprobs": []} for part in item["content"]]}


def _encrypt(its_id: ResponseId, plain: bytes, column: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(its_id).encrypt(nonce, plain, column)


def _decrypt(its_id: ResponseId, sealed: bytes | memoryview, column: bytes) -> bytes:
    from cryptography.exceptions import InvalidTag

    try:
        return _cipher(its_id).decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], column)
    except InvalidTag:
        raise Gone(its_id) from None


def _cipher(its_id: ResponseId) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(blake2b(its_id.request_id.encode(), key=its_id.secret.encode(), digest_size=32).digest())
