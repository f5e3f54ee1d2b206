"""Whatever went wrong, as an error that a client can act on."""

import asyncio
import logging
import traceback

from draftline.core.errors import DraftlineError, unavailable
from draftline.gateway.http_sink import HttpSink
from draftline.protocol.types import Format

logger = logging.getLogger(__name__)


def explained(cause: BaseException, sink: HttpSink, wire: Format | None = None) -> DraftlineError:
    """With `wire`, a field that was named after parsing, as by a worker, gets the name that it has in that format."""
    if isinstance(cause, DraftlineError):
        error = cause
    elif isinstance(cause, asyncio.CancelledError):
        error = unavailable("The service is restarting.")
    else:
        # An exception's own text may quote the prompt, so only its kind and its place are logged.
        place = "".join(traceback.format_tb(cause.__traceback__))
        logger.error("The request failed with %s.", type(cause).__name__, extra={"fields": {"traceback": place}})
        message = f"The service failed. You were not charged. If it happens again, report {sink.request_id}."
        error = DraftlineError(message, status=500, code="internal_error")
    if wire is not None and error.param:
        error.param = wire.FIELD_NAMES.get(error.param, error.param)
    sink.log_fields["error_code"] = error.code
    return error
