"""Orders one choice's output into pieces (reasoning, text and tool calls), each ending before the next begins."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from draftline.protocol.types import Logprob, StreamEvent, is_json_object

PieceKind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class Piece:
    kind: PieceKind
    index: int
    call_id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The text so far. A call's text is its arguments."""
        return "".join(self.parts)

    @property
    def can_end(self) -> bool:
        return self.kind != "call" or is_json_object(self.text)

    def arguments(self, *, is_cut: bool) -> str:
        """A call's arguments, with `{}` for none: clients parse them."""
        return self.text + ("" if is_cut or self.text.strip() else "{}")


class Step(NamedTuple):
    action: Literal["open", "add", "close"]
    piece: Piece
    text: str = ""
    logprobs: Sequence[Logprob] = ()


class Sequencer:
    """Turns events into steps that open, add to and close one piece at a time.

    A worker may interleave its calls, so while a call's arguments are incomplete, whatever began after it waits.
    """

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._calls: list[Piece] = []
        self._open: Piece | None = None
        self._waiting: deque[Piece] = deque()
        self._early: list[Logprob] = []  # of a character that has begun, and that may be the first of a text

    def add(self, event: StreamEvent) -> Iterator[Step]:
        logprobs = event.logprobs
        if self._early and event.size:
            logprobs, self._early = logprobs if event.reasoning else [*self._early, *logprobs], []
        if event.reasoning:
            yield from self._grow(self._last("reasoning"), event.reasoning, ())
        if event.text:
            yield from self._grow(self._last("text"), event.text, logprobs)
        elif logprobs and not event.size:  # a token that is part of a character, or a mark such as `</think>`
            if self.pieces and self.pieces[-1].kind == "text":
                yield from self._grow(self.pieces[-1], "", logprobs)
            else:
                self._early += filter(_is_part_of_a_character, logprobs)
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

    def _last(self, kind: PieceKind) -> Piece:
        return self.pieces[-1] if self.pieces and self.pieces[-1].kind == kind else self._begin(kind)

    def _begin(self, kind: PieceKind, call_id: str = "", name: str = "") -> Piece:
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


def _is_part_of_a_character(logprob: Logprob) -> bool:
    """Whether a token may be part of a character: its bytes are not ASCII, or the worker could not spell it."""
    return max(logprob.bytes or logprob.token.encode(), default=0x80) >= 0x80


def pieces_of(events: Iterable[StreamEvent]) -> list[Piece]:
    sequencer = Sequencer()
    for event in events:
        deque(sequencer.add(event), maxlen=0)
    return sequencer.pieces
