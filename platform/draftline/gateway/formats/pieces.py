"""One choice as a row of pieces: reasoning, text and tool calls, each of which ends before the next begins."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from draftline.gateway.messages import Event, Logprob, is_json_object

Kind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class Piece:
    kind: Kind
    index: int
    call_id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Of a call, its arguments."""
        return "".join(self.parts)

    @property
    def can_end(self) -> bool:
        return self.kind != "call" or is_json_object(self.text)

    def arguments(self, *, is_cut: bool) -> str:
        """Clients parse them, and a model may give none to a tool that takes none."""
        return self.text + ("" if is_cut or self.text.strip() else "{}")


class Step(NamedTuple):
    action: Literal["open", "add", "close"]
    piece: Piece
    text: str = ""
    logprobs: Sequence[Logprob] = ()


class Sequencer:
    """A worker may interleave its calls. So while a call's arguments are incomplete, whatever began after it waits."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._calls: list[Piece] = []
        self._open: Piece | None = None
        self._waiting: deque[Piece] = deque()

    def add(self, event: Event) -> Iterator[Step]:
        if event.reasoning:
            yield from self._grow(self._last("reasoning"), event.reasoning, ())
        if event.text:
            yield from self._grow(self._last("text"), event.text, event.logprobs)
        elif event.logprobs and not event.size and self.pieces and self.pieces[-1].kind == "text":
            yield from self._grow(self.pieces[-1], "", event.logprobs)  # a token that is part of a character
        for call in event.calls:
            if call.name:
                self._calls.append(self._begin("call", call.id, call.name))
            yield from self._grow(self._calls[call.index], call.arguments, ())

    def finish(self) -> Iterator[Step]:
        while self._waiting:
            yield from self._move_on()
        if self._open is not None:
            yield Step("close", self._open)
            self._open = None

    def _last(self, kind: Kind) -> Piece:
        return self.pieces[-1] if self.pieces and self.pieces[-1].kind == kind else self._begin(kind)

    def _begin(self, kind: Kind, call_id: str = "", name: str = "") -> Piece:
        self.pieces.append(Piece(kind, len(self.pieces), call_id, name))
        self._waiting.append(self.pieces[-1])
        return self.pieces[-1]

    def _grow(self, piece: Piece, text: str, logprobs: Sequence[Logprob]) -> Iterator[Step]:
        is_new = not piece.parts
        piece.parts.append(text)
        piece.logprobs += logprobs
        if piece is self._open and (text or logprobs):
            yield Step("add", piece, text, logprobs)
        if is_new or piece is self._open:
            while self._waiting and (self._open is None or self._open.can_end):
                yield from self._move_on()

    def _move_on(self) -> Iterator[Step]:
        if self._open is not None:
            yield Step("close", self._open)
        piece = self._open = self._waiting.popleft()
        yield Step("open", piece)
        if text := piece.text:
            yield Step("add", piece, text, piece.logprobs)


def pieces_of(events: Iterable[Event]) -> list[Piece]:
    sequencer = Sequencer()
    for event in events:
        deque(sequencer.add(event), maxlen=0)
    return sequencer.pieces
