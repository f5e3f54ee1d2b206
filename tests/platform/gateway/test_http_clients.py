"""What the stock HTTP clients of other languages send, by default or by a common option."""

import gzip
import json
import shutil
import socket
import subprocess
import zlib
from http.client import HTTPResponse

import pytest
import requests

from tests.support.formats import CHAT, in_each

H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQAAP__\r\n"
BODY = json.dumps(CHAT.body()).encode()
TEXT = "word " * 12


@pytest.fixture
def connection(api):
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), timeout=20) as connection:
        yield connection


def exchange(connection, *pieces):
    for piece in pieces:
        connection.sendall(piece)
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def head(api, line, more):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.secret}\r\n{more}\r\n".encode()


def test_an_offer_of_http2_is_ignored_and_the_connection_goes_on(api, connection):
    sized = head(api, f"POST {CHAT.path}", f"{H2C}Content-Length: {len(BODY)}\r\n")
    chunked = head(api, f"POST {CHAT.path}", f"{H2C}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n")
    for pieces in (
        [sized + BODY],
        [sized, BODY[:9], BODY[9:]],
        [chunked, b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)],
    ):
        status, answer = exchange(connection, *pieces)
        assert (status, answer["choices"][0]["message"]["content"]) == (200, TEXT)
    assert exchange(connection, head(api, "GET /v1/models", H2C))[1]["data"][0]["id"] == "tiny"
    redeeming = head(api, "POST /v1/credits/redeem", f"{H2C}Content-Length: 15\r\n") + b'{"code":"NOPE"}'
    assert exchange(connection, redeeming)[1]["error"]["code"] == "promo_not_found"


@pytest.mark.parametrize("more", ["", "Connection: close\r\n"], ids=["kept", "closed"])
def test_a_refusal_that_comes_before_the_body_is_read_reaches_a_client_that_sends_it_all(api, connection, more):
    size = 17 << 20
    connection.sendall(head(api, f"POST {CHAT.path}", f"{more}Expect: 100-continue\r\nContent-Length: {size}\r\n"))
    assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert exchange(connection, b" " * size)[0] == 413
    if more:
        assert connection.recv(1) == b""
    else:
        assert exchange(connection, head(api, "GET /v1/models", ""))[0] == 200


def test_a_client_that_begins_in_http2_is_told_in_http2_to_use_http1(connection):
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    frames = connection.makefile("rb").read()
    settings, goaway, http_1_1_required = 4, 7, 13
    assert (frames[3], frames[12], frames[-1], len(frames)) == (settings, goaway, http_1_1_required, 9 + 9 + 8)


@in_each()
def test_a_packed_body_is_unpacked(api, wire):
    plain = json.dumps(wire.body()).encode()
    for coding, data in {"gzip": gzip.compress(plain), "Deflate": zlib.compress(plain), "identity": plain}.items():
        assert wire.reply(api.post(data, wire.path, **{"content-encoding": coding})).text == TEXT


def test_so_is_one_for_the_other_routes(api):
    response = api.post(gzip.compress(b'{"code": "NOPE"}'), "/v1/credits/redeem", **{"content-encoding": "gzip"})
    assert response.json()["error"]["code"] == "promo_not_found"


@pytest.mark.parametrize(
    ("data", "headers", "status", "cause"),
    [
        (BODY, {"content-encoding": "zstd"}, 415, "Content-Encoding is zstd"),
        (BODY, {"content-encoding": "gzip"}, 400, "not one whole gzip"),
        (gzip.compress(BODY)[:-9], {"content-encoding": "gzip"}, 400, "not one whole gzip"),
        (gzip.compress(b" " * (17 << 20)), {"content-encoding": "gzip"}, 413, "over 16 MiB"),
        (BODY.decode().encode("utf-16-le"), {"content-type": "application/json; charset=utf-16"}, 415, "in UTF-8"),
        (b"--x--", {"content-type": "multipart/form-data; boundary=x"}, 415, "multipart/form-data"),
    ],
    ids=["zstd", "not packed", "cut short", "too large unpacked", "utf-16", "a form"],
)
def test_a_body_that_cannot_be_read_is_refused_with_its_real_cause(api, data, headers, status, cause):
    response = api.post(data, **headers)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True)


def test_a_doubled_slash_and_azures_header_are_served(api):
    for path in ("/v1//chat/completions", "//v1/chat/completions"):
        assert CHAT.reply(api.post(BODY, path)).text == TEXT
    assert CHAT.reply(api.post(BODY, authorization=None, **{"api-key": api.secret})).text == TEXT
    assert requests.get(f"{api.url}/v1//models", headers=api.headers | {"accept": "text/html, *; q=.2"}).ok


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed.")
def test_javas_own_client_is_served(api, tmp_path):
    (tmp_path / "Call.java").write_text("""
        import java.net.http.*;
        class Call { public static void main(String[] given) throws Exception {
            var request = HttpRequest.newBuilder(java.net.URI.create(given[0])).header("Authorization", given[1])
                .POST(HttpRequest.BodyPublishers.ofString(given[2])).build();
            System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
        }}""")
    arguments = [api.url + CHAT.path, f"Bearer {api.secret}", BODY.decode()]
    answer = json.loads(subprocess.check_output(["java", tmp_path / "Call.java", *arguments]))
    assert answer["choices"][0]["message"]["content"] == TEXT
