"""Sends spans to the collector over OTLP/HTTP, from a bounded queue. No request ever waits for it.

The SDK's own spans and exporter take about ten times the CPU, in a thread that competes with requests for the GIL.
"""

import asyncio
import gzip
import logging
import math
import time
from collections import deque
from contextlib import suppress

import aiohttp
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from draftline.core import metrics
from draftline.gateway.tracing import spans
from draftline.gateway.tracing.config import Config

RETRY_SECONDS = (1.0, 2.0, 4.0)  # after the last, a batch is dropped
LAST_EXPORT_SECONDS = 2.0
WARN_SECONDS = 300
CALLS_A_TURN = 16  # of the event loop: about a millisecond's work
MAX_ANSWER_BYTES = 1 << 16
_RETRIED = (429, 502, 503, 504)  # as OTLP says

logger = logging.getLogger(__name__)


class Exporter:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._waiting: deque[spans.Ended] = deque()
        self._waiting_spans = 0
        self._is_due, self._is_closing = asyncio.Event(), asyncio.Event()
        self._warned_at = -math.inf
        self._task = asyncio.create_task(self._run())

    def add(self, call: spans.Ended) -> None:
        # Batches' lines leave half of the queue to live requests.
        room = self._config.queue_spans // (2 if call.batch_id else 1) - self._waiting_spans
        if (count := call.span_count) > room:
            self._drop(count, "the queue for the collector is full")
            return
        self._waiting.append(call)
        self._waiting_spans += count
        if self._waiting_spans >= self._config.batch_spans or room < 2 * count:
            self._is_due.set()

    async def close(self) -> None:
        """Send what is waiting, unless that takes long."""
        self._is_closing.set()
        self._is_due.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, LAST_EXPORT_SECONDS)

    async def _run(self) -> None:
        config = self._config
        headers = {**config.headers, "content-type": "application/x-protobuf"}
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=config.tls),
            headers=headers | ({"content-encoding": "gzip"} if config.compresses else {}),
            timeout=aiohttp.ClientTimeout(total=config.timeout_seconds),
        ) as session:
            while self._waiting or not self._is_closing.is_set():
                if self._waiting_spans < config.batch_spans and not self._is_closing.is_set():
                    await _wait(self._is_due, config.delay_seconds)
                self._is_due.clear()
                try:
                    if self._waiting:
                        await self._send(session, *await self._next_batch())
                except Exception:
                    if self._may_warn():
                        logger.exception("A batch of spans could not be exported.")

    async def _next_batch(self) -> tuple[bytes, int]:
        """The body for the oldest calls, and the number of its spans. A call's spans stay together."""
        request = ExportTraceServiceRequest()
        of_resource = request.resource_spans.add()
        of_resource.resource.attributes.extend(spans.attributes(self._config.resource))
        scope, calls = of_resource.scope_spans.add(), 0
        scope.scope.name = "draftline.gateway"
        while self._waiting and (
            not calls or len(scope.spans) + self._waiting[0].span_count <= self._config.batch_spans
        ):
            call = self._waiting.popleft()
            self._waiting_spans -= call.span_count
            spans.add(scope, call)
            if (calls := calls + 1) % CALLS_A_TURN == 0:
                await asyncio.sleep(0)
        body = request.SerializeToString()
        return await asyncio.to_thread(gzip.compress, body, 1) if self._config.compresses else body, len(scope.spans)

    async def _send(self, session: aiohttp.ClientSession, body: bytes, count: int) -> None:
        for pause_seconds in (*RETRY_SECONDS, None):
            try:
                async with session.post(self._config.url, data=body, allow_redirects=False) as response:
                    answer = await response.content.read(MAX_ANSWER_BYTES)
            except aiohttp.ClientConnectorCertificateError as error:
                reason = getattr(error.certificate_error, "verify_message", "unverified")
                cause = f"the collector's certificate is not trusted ({reason})"
            except (aiohttp.ClientError, TimeoutError) as error:
                # The error's own text may quote the address, which can hold a secret.
                cause = f"the collector cannot be reached ({type(error).__name__})"
            else:
                if 200 <= response.status < 300:
                    if rejected := min(count, _rejected_in(answer)):
                        self._drop(rejected, "the collector rejected some")
                    metrics.series(metrics.SPANS, "sent").inc(count - rejected)
                    return
                cause = f"the collector answered {response.status}"
                if response.status not in _RETRIED:
                    break
                if pause_seconds and (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause_seconds = max(pause_seconds, min(float(asked), 60))
            if pause_seconds is None or self._is_closing.is_set():
                break
            self._warn(cause)  # before a queue that fills meanwhile hides the cause
            await _wait(self._is_closing, pause_seconds)
        self._drop(count, cause)

    def _drop(self, count: int, cause: str) -> None:
        metrics.series(metrics.SPANS, "dropped").inc(count)
        self._warn(cause)

    def _warn(self, cause: str) -> None:
        if self._may_warn():
            logger.warning("Spans are late or lost, because %s. Requests are not affected.", cause)

    def _may_warn(self) -> bool:
        if is_time := time.monotonic() >= self._warned_at + WARN_SECONDS:
            self._warned_at = time.monotonic()
        return is_time


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _rejected_in(answer: bytes) -> int:
    try:
        return max(0, ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans)
    except DecodeError:
        return 0
