"""Logs as lines of JSON, each with its request's id. No prompt, output, key or query string is ever logged."""

import atexit
import logging
import queue
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

import msgspec

from draftline.core import request_ids

MAX_WAITING_LINES = 10_000

_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON. A caller adds fields with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _encodable(record.getMessage()),
            "request_id": request_ids.current.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = _encodable(self.formatException(record.exc_info))
        return _encode({name: value for name, value in line.items() if value is not None}).decode()


class _Unblocking(QueueHandler):
    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        record.msg, record.args, record.exc_info = self.format(record), None, None
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


def write_in_background() -> None:
    """Write logs from a thread, through a bounded queue.

    A stalled collector then loses lines, and blocks no request.
    """
    root = logging.getLogger()
    [direct] = root.handlers
    waiting: queue.Queue[logging.LogRecord] = queue.Queue(MAX_WAITING_LINES)
    handler = _Unblocking(waiting)
    handler.setFormatter(direct.formatter)
    root.handlers = [handler]
    listener = QueueListener(waiting, logging.StreamHandler())
    listener.start()
    atexit.register(listener.stop)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
