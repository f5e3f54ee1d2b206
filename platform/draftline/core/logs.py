"""Logs as lines of JSON, each with its request's id. No prompt, output, key or query string is ever logged."""

import logging
import queue
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from draftline.core import request_ids

MAX_WAITING_LINES = 10_000
GATHER_SECONDS = 0.02  # waking the thread for each line would cost more than the line

_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON. A caller adds fields with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _fit_to_log(record.getMessage()),
            "request_id": request_ids.current.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = _fit_to_log(self.formatException(record.exc_info))
        return _encode({name: value for name, value in line.items() if value is not None}).decode()


class _BackgroundHandler(logging.Handler):
    """Writes lines to standard error from a thread, several at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write, name="Logs", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._lines.qsize() < MAX_WAITING_LINES:
                self._lines.put(self.format(record) + "\n")
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        """Write what is waiting. `logging` calls this at exit."""
        self._closing.set()
        self._lines.put("")
        self._thread.join()
        super().close()

    def _write(self) -> None:
        while not (self._closing.is_set() and self._lines.empty()):
            lines = [self._lines.get()]
            self._closing.wait(GATHER_SECONDS)
            lines += [self._lines.get() for _ in range(self._lines.qsize())]
            for line in lines:  # one write each, since processes share a pipe, which would mix longer ones
                with suppress(OSError, ValueError):
                    sys.stderr.write(line)


def write_in_background() -> None:
    """Write logs from a thread, through a bounded queue.

    A stalled collector then loses lines, and blocks no request.
    """
    root = logging.getLogger()
    [direct] = root.handlers
    handler = _BackgroundHandler()
    handler.setFormatter(direct.formatter)
    root.handlers = [handler]
    # No line shows these, and the manual of `logging` says to switch them off so.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None


def _fit_to_log(text: str) -> str:
    """Django's messages name a request's path, which can hold a stored response's secret."""
    return request_ids.without_secrets(text).encode(errors="replace").decode()
