"""Mends one choice's streamed tool calls: each gets its number, id and whole name once, and then its arguments."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from draftline.gateway.messages import CallDelta, is_json_object

MAX_CALLS = 1024
MAX_UNSENT_CHARACTERS = 1 << 20
MAX_ID_CHARACTERS = 128

_decode_string = msgspec.json.Decoder(str | None).decode


class Function(Struct):
    name: str | None = None
    arguments: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def written(self) -> str:
        """Arguments that come as JSON itself, and not in a string, are taken digit for digit."""
        sent = bytes(self.arguments)
        return (_decode_string(sent) or "") if sent.startswith((b'"', b"null")) else sent.decode()


class Fragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: str = ""
    number: int | None = None  # given when it is first passed on

    @property
    def is_whole(self) -> bool:
        return is_json_object(self.arguments)

    def is_repeated_by(self, arguments: str) -> bool:
        """Some workers end a call with all of it again, however they then spell it, or with an empty object."""
        if not (arguments.startswith("{") and self.is_whole and is_json_object(arguments)):
            return False
        return msgspec.json.decode(arguments) in ({}, msgspec.json.decode(self.arguments))


class Calls:
    def __init__(self, earlier_ids: Collection[str], tools: Collection[str], *, is_parallel: bool) -> None:
        """`earlier_ids` are those of the conversation so far. Agents match results to calls by id across all of it."""
        self.is_unbounded = False
        self._tools, self._is_parallel = tools, is_parallel
        self._ids = set(earlier_ids)
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._latest: _Call | None = None
        self._numbered = 0

    @property
    def has_nameless(self) -> bool:
        return any(call.arguments and not call.name for call in self._calls)

    @property
    def are_whole(self) -> bool:
        return all(call.is_whole for call in self._calls if call.number is not None)

    @property
    def has_any(self) -> bool:
        return self._numbered > 0

    def add(self, sent: Fragment) -> list[CallDelta]:
        function, call_id = sent.function or Function(), "" if sent.id is None else str(sent.id)
        name, arguments = function.name or "", function.written
        if self.is_unbounded or not (call_id or name or arguments):
            return []
        call = self._continued(sent.index, call_id, name, arguments) or self._begin(call_id)
        if call.is_repeated_by(arguments):
            arguments = ""
        elif arguments.startswith("{") and call.is_whole:
            if call.number is None and call.arguments == "{}":  # that stood in for the arguments until they came
                call.arguments = ""
            else:  # another call of the same tool
                name, call = call.name, self._begin("")
        deltas = self.flush() if call is not self._latest else []
        self._latest = call
        if sent.index is not None:
            self._by_index[sent.index] = call
        if call.number is not None:
            if arguments:
                call.arguments += arguments
                deltas += self._passed(CallDelta(call.number, arguments))
            return deltas
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name  # repeated, or in pieces
        call.arguments += arguments
        self.is_unbounded |= len(call.name) + len(call.arguments) > MAX_UNSENT_CHARACTERS
        return deltas + self.flush() if call.arguments not in ("", "{}") else deltas

    def flush(self) -> list[CallDelta]:
        """A name is known to be whole only when something else follows it."""
        call = self._latest
        if call is None or call.number is not None or not call.name:
            return []
        call.number, self._numbered = self._numbered, self._numbered + 1
        is_usable = 0 < len(call.id) <= MAX_ID_CHARACTERS and call.id not in self._ids
        call_id = call.id if is_usable else "call_" + secrets.token_hex(12)
        self._ids.add(call_id)
        return self._passed(CallDelta(call.number, call.arguments, call_id, call.name))

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment belongs to. Workers leave indices and ids out, or give every call the same."""
        if index is None:
            by_id = (each for each in reversed(self._calls) if call_id and each.id == call_id)
            call = next(by_id, self._latest)
        elif (call := self._by_index.get(index)) is None:
            is_stray = not (name or call_id) and self._latest and self._latest.name and not self._latest.is_whole
            return self._latest if is_stray else None
        if call is None or not (name and call.name):
            return call
        if call_id and call.id and call_id != call.id:
            return None
        if name != call.name and name in self._tools and call.name in self._tools:
            return None
        is_resent = call_id and name == call.name and (not arguments or call.is_repeated_by(arguments))
        is_another = (arguments or name != call.name) and not is_resent and call.is_whole
        return None if is_another else call

    def _begin(self, call_id: str) -> _Call:
        self._calls.append(_Call(call_id))
        self.is_unbounded |= len(self._calls) > MAX_CALLS
        return self._calls[-1]

    def _passed(self, delta: CallDelta) -> list[CallDelta]:
        return [delta] if self._is_parallel or delta.index == 0 else []
