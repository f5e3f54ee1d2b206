"""The one request type and the one event type that every wire format is turned into and out of."""

from dataclasses import dataclass
from typing import Protocol

from draftline.errors import DraftlineError
from draftline.usage.models import Receipt
from draftline_billing.prices import Tokens


@dataclass(frozen=True, slots=True)
class Message:
    role: str  # system, user or assistant
    content: str


@dataclass(frozen=True, slots=True)
class Request:
    model: str
    messages: list[Message]
    stream: bool
    max_tokens: int | None
    sampling: dict[str, float | int]  # only what the client gave, under the worker protocol's names
    stop: list[str]
    speculation_off: bool


@dataclass(frozen=True, slots=True)
class Speculation:
    steps: int
    drafted: int
    accepted: int


@dataclass(frozen=True, slots=True)
class Event:
    """What a worker sent in one chunk."""

    text: str = ""
    finish_reason: str = ""
    tokens: Tokens | None = None  # the running counts
    speculation: Speculation | None = None


class Writer(Protocol):
    """Writes one response in the format that its request came in."""

    response_id: str

    def stream_text(self, text: str) -> bytes: ...

    def stream_end(self, receipt: Receipt) -> bytes: ...

    def stream_error(self, error: DraftlineError) -> bytes: ...

    def whole(self, text: str, receipt: Receipt) -> bytes: ...


class Format(Protocol):
    """What each module of `formats/` provides."""

    def parse(self, body: bytes, request_id: str) -> tuple[Request, Writer]: ...

    def error_body(self, error: DraftlineError) -> bytes: ...
