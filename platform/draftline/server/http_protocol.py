"""uvicorn's HTTP/1.1, mended for the stock clients of other languages."""

import httptools

from draftline.server.bounded_protocol import BoundedProtocol

_HTTP2_PREFACE = b"PRI * HTTP/2.0"
# An empty SETTINGS frame, and then GOAWAY with the error HTTP_1_1_REQUIRED (RFC 9113, sections 6.5, 6.8 and 7).
_USE_HTTP1 = bytes.fromhex("000000 04 00 00000000  000008 07 00 00000000 00000000 0000000d")


class Http1Protocol(BoundedProtocol):
    """The protocol, with two fixes.

    Java's client offers an upgrade to h2c with its first request, and uvicorn's parser then skips the body. A server
    may ignore the offer, so the request is read again as if it had made none.

    A request can be refused before its body is read. The body is then taken and thrown away: Java 17 hangs unless it is
    told to send it, and a connection that is closed on unread bytes is reset, which loses the refusal.
    """

    _closes_after_body = False

    def run_parser(self, data: bytes) -> None:
        if self.cycle is None and data.startswith(_HTTP2_PREFACE):
            self.transport.write(_USE_HTTP1)
            return self.transport.close()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    return self.send_400_response("This is not a proxy.")
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError as error:
                return self.send_400_response(f"The request is not valid HTTP/1.1: {error}.")

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._unset_keepalive_if_required()  # only now, so that this timer also limits how long a body is thrown away
        super().on_headers_complete()
        cycle = self.cycle
        self._closes_after_body, cycle.keep_alive = not cycle.keep_alive, True
        if cycle.waiting_for_100_continue and not self.pipeline:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            cycle.waiting_for_100_continue = False

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if self._closes_after_body:
            self.shutdown()

    def _head_without_offer(self) -> bytes:
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([line, *headers, b"\r\n"])
