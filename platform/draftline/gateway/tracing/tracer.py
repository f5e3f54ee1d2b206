"""Begins and ends calls' traces. It is imported only if tracing is on."""

import logging
import time

from draftline.catalogue.snapshot import Offer
from draftline.core.errors import DraftlineError
from draftline.gateway.callers import Caller
from draftline.gateway.sink import BatchSink, HungUp, Sink
from draftline.gateway.tracing.config import Config
from draftline.gateway.tracing.exporter import Exporter
from draftline.gateway.tracing.recording import Recording
from draftline.gateway.tracing.spans import Ended

logger = logging.getLogger(__name__)


class Tracer:
    def __init__(self, config: Config) -> None:
        self._config, self._exporter = config, Exporter(config)
        if config.obeys_callers and config.propagates:
            logger.warning(
                "OTEL_TRACES_SAMPLER is parent-based, so any customer's traceparent decides whether their request is "
                "traced. To decide that yourself, use always_on or traceidratio."
            )

    async def close(self) -> None:
        await self._exporter.close()

    def begin(self, sink: Sink) -> None:
        sink.trace = Recording(self._config, sink.headers.get("traceparent", ""))

    def end(
        self, sink: Sink, caller: Caller | None, offer: Offer | None, failure: DraftlineError | HungUp | None
    ) -> None:
        """A call with no valid key is left out, or anyone could fill the collector."""
        trace = sink.trace
        if not (caller and isinstance(trace, Recording) and trace.is_sampled):
            return
        error = failure if isinstance(failure, DraftlineError) else None
        batch_id = sink.batch_id if isinstance(sink, BatchSink) else ""
        status = 200 if sink.is_streaming or failure is None else error.status if error else 0
        is_deferred = trace.receipt is not None and trace.receipt.is_deferred
        ended = Ended(
            trace=trace,
            ended=time.perf_counter(),
            request_id=sink.request_id,
            route=sink.path,
            batch_id=batch_id,
            organisation_id=caller.organisation_id,
            key_id=caller.key_id,
            model=offer.name if offer else "",
            status=0 if batch_id else status,
            error_code=error.code if error else "",
            is_our_fault=error is not None and error.status >= 500 and not is_deferred,
        )
        self._exporter.add(ended)
