"""One call's trace: its ids, whether it is sampled, and the times of its steps."""

import random
import re
import time
from dataclasses import dataclass

from draftline.core.errors import DraftlineError
from draftline.gateway.trace import Trace
from draftline.gateway.tracing.config import Config
from draftline.protocol.worker.upstream import Upstream
from draftline.usage.models import Receipt

# W3C Trace Context. No id is all zeros, and only a version after 00 may have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-|$)"
)
_SAMPLED = 1


@dataclass(slots=True)
class Step:
    name: str
    upstream: Upstream | None
    began: float
    ended: float = 0
    error_code: str = ""


class Recording(Trace):
    """Its times are those of `time.perf_counter`. Its steps' ids count up from its own."""

    __slots__ = (
        *("trace_id", "parent_id", "span_id", "is_sampled", "is_callers_choice", "_propagates"),
        *("began", "began_unix_nanos", "steps", "receipt", "arrived"),
    )

    def __init__(self, config: Config, traceparent: str) -> None:
        """A malformed `traceparent` counts as none. `tracestate` is never read, because it is the caller's own text."""
        self.began, self.began_unix_nanos = time.perf_counter(), time.time_ns()
        parent = _TRACEPARENT.match(traceparent) if traceparent and config.propagates else None
        self.trace_id = bytes.fromhex(parent[1]) if parent else random.randbytes(16)
        self.parent_id = bytes.fromhex(parent[2]) if parent else b""
        self.span_id = random.getrandbits(63) + 1
        self.is_callers_choice, self._propagates = bool(parent) and config.obeys_callers, config.propagates
        if parent and config.obeys_callers:
            self.is_sampled = bool(int(parent[3], 16) & _SAMPLED)
        else:  # by a draw and not by the trace's id, which a caller can choose
            self.is_sampled = random.random() < config.ratio
        self.steps: list[Step] = []
        self.receipt: Receipt | None = None
        self.arrived = 0.0

    def begin(self, step: str, upstream: Upstream | None = None) -> None:
        self.pause()
        self.steps.append(Step(step, upstream, time.perf_counter()))

    def pause(self) -> None:
        if self.steps and not self.steps[-1].ended:
            self.steps[-1].ended = time.perf_counter()

    def fail(self, error: DraftlineError) -> None:
        if self.steps and self.receipt is None:
            self.pause()
            self.steps[-1].error_code = error.code

    def settled(self, receipt: Receipt, arrived: float) -> None:
        self.pause()
        self.receipt, self.arrived = receipt, arrived

    def traceparent(self) -> str:
        # It is sent for a call that is not sampled too, or the worker would begin a trace of its own.
        header = f"00-{self.trace_id.hex()}-{self.span_id + len(self.steps):016x}-0{self.is_sampled:d}"
        return header if self._propagates else ""
