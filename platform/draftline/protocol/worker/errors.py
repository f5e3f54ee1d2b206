"""Turns a worker's failure or refusal into an error for the client."""

import logging
import re

import msgspec

from draftline.core.errors import ContextExceeded, DraftlineError, unavailable, unsupported
from draftline.protocol.types import Json
from draftline.protocol.worker.connections import Unreachable
from draftline.protocol.worker.upstream import Upstream

logger = logging.getLogger(__name__)


class WorkerFailed(DraftlineError):
    """A worker could not be reached, broke off or sent nonsense. The request is free."""

    def __init__(self, upstream: Upstream, cause: str, *, reached: bool = True, is_gone: bool = False) -> None:
        super().__init__(
            "The worker failed before it finished. You were not charged. Try again.", status=502, code="worker_failed"
        )
        self.reached = reached
        self.is_gone = is_gone  # it dropped the connection, as it does all of them when it dies
        logger.warning("The worker %s %s.", upstream.url, cause)


class WorkerSilent(WorkerFailed):
    """A worker has said nothing for as long as its pool allows."""


def broken(upstream: Upstream, error: Exception) -> WorkerFailed:
    if isinstance(error, Unreachable):
        return WorkerFailed(upstream, "cannot be reached", reached=False)
    kind = WorkerSilent if isinstance(error, TimeoutError) else WorkerFailed
    return kind(upstream, f"broke off ({error!r})", is_gone=True)


def refusal(upstream: Upstream, status: int | None, body: bytes) -> DraftlineError:
    """The error for a worker's error body. `status` is None inside a stream, where the body carries it."""
    error = _error_of(body)
    status = status or _status_in_stream(error.get("code"))
    if status in (429, 503):
        return unavailable("The worker is overloaded.")
    if "is too large to process" in str(error.get("message")):  # llama.cpp's 500 for a text that is too long to embed
        return ContextExceeded(upstream.context_length, None)
    if status not in (400, 413, 422):
        # Only the status is logged: a worker's message may quote the prompt.
        return WorkerFailed(upstream, f"answered with the error {status}")
    message = str(error.get("message") or "The worker refused the request.")[:1000]
    if exceeded := _context_exceeded(upstream, error, message):
        return exceeded
    code = "unsupported_parameter" if error.get("code") == "unsupported_parameter" else "invalid_request"
    return DraftlineError(message, code=code, param=error["param"] if isinstance(error.get("param"), str) else None)


def _status_in_stream(code: object) -> int:
    """The HTTP status for the code of an error in a stream.

    vLLM's code is the status that it would have sent, had its stream not begun. Draftline's worker gives a name.
    """
    if isinstance(code, int):
        return code
    return {"invalid_request": 400, "overloaded": 503}.get(str(code), 500)


def _error_of(body: bytes) -> Json:
    try:
        envelope = msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    error = envelope.get("error", envelope)
    return error if isinstance(error, dict) else {"message": error}


def _context_exceeded(upstream: Upstream, error: Json, message: str) -> ContextExceeded | None:
    """The error for a worker that says the prompt is too long, or None.

    Its context can be shorter than its model is said to have, so its own figures come first.
    """
    if error.get("type") == "exceed_context_size_error":  # llama.cpp
        context, prompt = error.get("n_ctx"), error.get("n_prompt_tokens")
    elif error.get("code") == "context_length_exceeded" or "maximum context length" in message:
        # vLLM stops counting just past the context, and then says "at least".
        figures = re.search(r"context length is (\d{1,9})(?:.*?(?<!at least )\b(\d{1,9}) input tokens)?", message)
        context, prompt = (figure and int(figure) for figure in figures.groups()) if figures else (None, None)
    else:
        return None
    context = context if isinstance(context, int) else upstream.context_length
    return ContextExceeded(context, prompt if isinstance(prompt, int) and prompt >= context else None)


def needs_its_drafter(model: str) -> DraftlineError:
    return unsupported("speculation.mode", f"{model} cannot run without its drafter. Leave `speculation` out.")


class WorkerBusy(DraftlineError):
    """A healthy worker has turned the request away as overloaded."""

    def __init__(self, refusal: DraftlineError) -> None:
        super().__init__(refusal.message, status=refusal.status, code=refusal.code, headers=refusal.headers)
