"""An OTLP/HTTP receiver on loopback, which decodes with OpenTelemetry's own classes.

As a process, `python -m tests.support.collector PORT` keeps only counts, which /health gives.
"""

import gzip
import json
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import wait_until


@dataclass
class Export:
    path: str
    headers: dict
    body: bytes

    @property
    def of_resource(self):
        [of_resource] = ExportTraceServiceRequest.FromString(self.body).resource_spans
        return of_resource

    @property
    def spans(self):
        return [span for scope in self.of_resource.scope_spans for span in scope.spans]


def attributes(holder):
    def plain(value):
        kind = value.WhichOneof("value")
        return [plain(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)

    return {each.key: plain(each.value) for each in holder.attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self, port=0, keeps=True, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.keeps, self.exports, self.counts = keeps, [], Counter()
        self.status, self.answer, self.asked = 200, b"", 0
        self.is_awake = threading.Event()  # while it is not, a request gets no answer
        self.is_awake.set()
        threading.Thread(target=self.serve_forever, args=[0.01 if keeps else 1], daemon=True).start()

    def close(self):
        self.is_awake.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A gateway that has given up has closed its connection."""

    @property
    def spans(self):
        return [span for export in self.exports for span in export.spans]

    @property
    def roots(self):
        return [span for span in self.spans if "draftline.request.id" in attributes(span)]

    def trace_of(self, response):
        """The spans of a response's request, once they have come. The first is the request's own."""
        wanted = response.headers["x-request-id"]
        [root] = wait_until(
            lambda: [span for span in self.roots if attributes(span)["draftline.request.id"] == wanted], "the trace"
        )
        spans = [root]
        for parent in spans:
            spans += [span for span in self.spans if span.parent_span_id == parent.span_id]
        return spans


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        collector, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        collector.asked += 1
        collector.is_awake.wait()
        if (status := collector.status) == 200:
            is_compressed = self.headers["content-encoding"] == "gzip"
            headers = {name.lower(): value for name, value in self.headers.items()}
            export = Export(self.path, headers, gzip.decompress(body) if is_compressed else body)
            collector.counts.update(span.name for span in export.spans)
            if collector.keeps:
                collector.exports.append(export)
        self._answer(status, collector.answer)

    def do_GET(self):
        self._answer(200, json.dumps(self.server.counts).encode())

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    Collector(int(sys.argv[1]), keeps=False)
    threading.Event().wait()
