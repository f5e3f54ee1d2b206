"""What the pipeline tells a call's trace."""

from draftline.core.errors import DraftlineError
from draftline.protocol.worker.upstream import Upstream
from draftline.usage.models import Receipt


class Trace:
    """The trace of a call while tracing is off, which notes nothing. `tracing/recording.py` has the one that does."""

    __slots__ = ()

    def begin(self, step: str, upstream: Upstream | None = None) -> None:
        """Begin a step, which ends the one before."""

    def pause(self) -> None:
        """End the step, with no other to follow at once."""

    def fail(self, error: DraftlineError) -> None:
        """Note why the latest step failed."""

    def settled(self, receipt: Receipt, arrived: float) -> None:
        """Note the receipt, whose times count from `arrived`."""

    def traceparent(self) -> str:
        """The header that makes a worker's spans a part of the latest step, or nothing."""
        return ""


NO_TRACE = Trace()
