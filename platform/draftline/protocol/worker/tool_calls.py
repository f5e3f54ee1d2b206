"""Repairs one choice's streamed tool calls: each gets its number, id and whole name once, and then its arguments."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Struct

from draftline.protocol.types import CallDelta, is_json_object

MAX_CALLS = 1024
MAX_UNSENT_CHARACTERS = 1 << 20
MAX_ID_CHARACTERS = 128

Index = int | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}$")] | None

_decode_string = msgspec.json.Decoder(str | None).decode


class Function(Struct):
    name: str | None = None
    arguments: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def written(self) -> str:
        """The arguments as text. Those that come as JSON itself, not in a string, are taken digit for digit."""
        sent = bytes(self.arguments)
        return (_decode_string(sent) or "") if sent.startswith((b'"', b"null")) else sent.decode()


class Fragment(Struct):
    index: Index = None
    id: str | int | None = None
    function: Function | None = None


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: str = ""
    number: int | None = None  # given when it is first passed on
    is_withheld: bool = False  # it was passed on without its `{}`, which may yet give way to its arguments
    # A fragment that repeats all before it may be a resend, or a nested object. Both readings wait until one is right.
    if_nested: str = ""
    if_resent: str = ""

    @property
    def is_whole(self) -> bool:
        return is_json_object(self.arguments)

    def is_repeated_by(self, arguments: str) -> bool:
        """Whether these arguments only repeat a finished call.

        Some workers end a call with all of it again, however they then spell it, or with an empty object.
        """
        if not (arguments.startswith("{") and self.is_whole and is_json_object(arguments)):
            return False
        return msgspec.json.decode(arguments) in ({}, msgspec.json.decode(self.arguments))

    def goes_on_with(self, arguments: str) -> bool:
        """Whether these are the rest of its arguments, and not the start of another call's."""
        if not arguments or self.is_whole or is_json_object(arguments):
            return False
        return not arguments.lstrip().startswith("{") or _begins_json((self.if_nested or self.arguments) + arguments)

    def added_by(self, arguments: str) -> str:
        """What a fragment is now known to add to the arguments."""
        so_far = self.if_resent or self.arguments
        is_repeat = arguments.startswith("{") and bool(so_far) and arguments.startswith(so_far)
        if not (is_repeat or self.if_nested):
            return arguments
        self.if_nested = (self.if_nested or self.arguments) + arguments
        self.if_resent = arguments if is_repeat else so_far + arguments
        if is_repeat and not _begins_json(self.if_nested):
            return self.decide(is_resent=True)
        if is_json_object(self.if_nested) or len(self.if_nested) > MAX_UNSENT_CHARACTERS:
            return self.decide(is_resent=False)
        return ""

    def decide(self, *, is_resent: bool) -> str:
        """Take the waiting fragments as a resend or as a nested object. Returns what they add to the arguments."""
        reading, self.if_nested, self.if_resent = self.if_resent if is_resent else self.if_nested, "", ""
        return reading[len(self.arguments) :]


class CallAssembler:
    def __init__(self, earlier_ids: Collection[str], tools: Collection[str], *, is_parallel: bool) -> None:
        """`earlier_ids` are the conversation's call ids. None is used again, as agents match results by id."""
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
        index = None if sent.index is None else int(sent.index)
        call = self._continued(index, call_id, name, arguments) or self._begin(call_id)
        if call.is_repeated_by(arguments):
            arguments = ""
        elif arguments.startswith("{") and call.is_whole:
            if call.arguments == "{}" and (call.number is None or call.is_withheld):
                call.arguments, call.is_withheld = "", False  # that stood in for the arguments until they came
            else:  # another call of the same tool
                name, call = call.name, self._begin("")
        deltas = self.flush() if call is not self._latest else []
        self._latest = call
        if index is not None:
            self._by_index[index] = call
        if call.if_nested or arguments[:1] == "{":
            arguments = call.added_by(arguments)
        if call.number is not None:
            return deltas + self._extended(call, arguments) if arguments else deltas
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name  # repeated, or in pieces
        call.arguments += arguments
        self.is_unbounded |= len(call.name) + len(call.arguments) > MAX_UNSENT_CHARACTERS
        return deltas + self.flush() if call.arguments not in ("", "{}") else deltas

    def missing_of(self, listed: list[Fragment]) -> list[Fragment]:
        """What a list of all the calls adds: the arguments of one that has only its name, and further calls."""
        count = len(self._calls)
        if 0 < count <= len(listed) and not self._calls[-1].arguments:
            return [Fragment(function=listed[count - 1].function), *listed[count:]]
        return listed[count:]

    def flush(self) -> list[CallDelta]:
        """Pass on the latest call's opening. Its name is known to be whole only when something else follows it."""
        call = self._latest
        if call is None or call.number is not None or not call.name:
            return []
        call.number, self._numbered = self._numbered, self._numbered + 1
        is_usable = 0 < len(call.id) <= MAX_ID_CHARACTERS and call.id not in self._ids
        call_id = call.id if is_usable else "call_" + secrets.token_hex(12)
        self._ids.add(call_id)
        call.is_withheld = call.arguments == "{}"
        return self._passed(CallDelta(call.number, "" if call.is_withheld else call.arguments, call_id, call.name))

    def finish(self, *, is_cut: bool) -> list[CallDelta]:
        """Release the arguments that were kept back. After a cut, a missing brace is no sign of a resend."""
        deltas = []
        for call in self._calls:
            if call.is_withheld or call.if_nested:
                deltas += self._extended(call, call.decide(is_resent=not is_cut and is_json_object(call.if_resent)))
        return deltas

    def _extended(self, call: _Call, arguments: str) -> list[CallDelta]:
        call.arguments += arguments
        if call.is_withheld:
            arguments, call.is_withheld = call.arguments, False
        return self._passed(CallDelta(call.number, arguments)) if arguments and call.number is not None else []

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
        if call_id and call.id and call_id != call.id:  # some give each fragment an id of its own
            is_known = name == call.name and (index is not None or call.arguments)
            return call if is_known and call.goes_on_with(arguments) else None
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


def _begins_json(written: str) -> bool:
    try:
        msgspec.json.decode(written.rstrip(".eE+-"), type=msgspec.Raw)  # half a number would count as a bad one
    except (msgspec.DecodeError, RecursionError) as error:
        return "malformed" not in str(error)
    return True
