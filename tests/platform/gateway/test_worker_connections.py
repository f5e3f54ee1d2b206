"""The connections to workers, against servers that send exact bytes."""

import asyncio
import ssl

import pytest
import trustme

from draftline.protocol.worker import connections
from draftline.protocol.worker.connections import Connections, HttpError, Unreachable
from tests.support.waiting import free_port

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"


def against(reply, story, *, closes=False, tls=None):
    """The story's result, and the request heads that each connection brought."""
    seen = []

    async def serve(reader, writer):
        seen.append(heads := [])
        try:
            while not (heads and closes):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(reply)
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def run():
        pool = Connections()
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
            try:
                return await story(
                    pool, f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
                )
            finally:
                pool.close()

    return asyncio.run(run()), seen


async def get(pool, url, seconds=20, key=""):
    with await pool.request(url, "/health", seconds, key=key) as response:
        return response.status, await response.read_up_to(1 << 30)


async def get_twice(pool, url):
    return [await get(pool, url), await get(pool, url)]


@pytest.mark.parametrize(
    ("reply", "closes", "connection_count"),
    [
        (SIZED, False, 1),
        (CHUNKED + b"0\r\nX-Trailer: 1\r\n\r\n", False, 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </>\r\n\r\n" + SIZED, False, 1),
        (OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi", False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", True, 2),
        (SIZED + SIZED.replace(b"hi", b"no"), False, 2),
    ],
    ids=["sized", "chunked", "after a hint", "told to close", "ended by closing", "answered twice"],
)
def test_a_body_is_read_however_it_is_framed_and_a_sound_connection_is_kept(reply, closes, connection_count):
    answers, seen = against(reply, get_twice, closes=closes)
    assert (answers, len(seen)) == ([(200, b"hi")] * 2, connection_count)


@pytest.mark.parametrize("reply", [b"", OK, SIZED[:-1], CHUNKED, b"SSH-2.0\r\n", CHUNKED + b"zz\r\n"])
def test_a_response_that_is_cut_or_garbled_is_an_error(reply):
    with pytest.raises(HttpError) as raised:
        against(reply, get, closes=True)
    assert not isinstance(raised.value, Unreachable)


def test_an_endless_head_is_an_error():
    with pytest.raises(HttpError, match="endless"):
        against(OK + b"X: " + b"x" * 2 * connections.MAX_HEAD_BYTES, get)


@pytest.mark.parametrize("reply", [b"", CHUNKED], ids=["before its head", "in its body"])
def test_a_silent_server_is_timed_out(reply):
    with pytest.raises(TimeoutError):
        against(reply, lambda pool, url: get(pool, url, seconds=0.05))


def test_a_slow_reader_holds_the_server_back_and_gets_everything():
    size = 64 * connections.READ_BUFFER_BYTES

    async def story(pool, url):
        with await pool.request(url, "/", 20) as response:
            for _ in range(200):
                await asyncio.sleep(0)
            return len(await response.read()), len(await response.read_up_to(size))

    (waiting, rest), _ = against(OK + b"Content-Length: %d\r\n\r\n%b" % (size, bytes(size)), story)
    assert waiting < size // 8 and waiting + rest == size


def test_a_request_names_its_host_its_path_and_its_key():
    _, [[head]] = against(SIZED, lambda pool, url: get(pool, f"{url}/a b", key="secret"))
    assert head.startswith(b"GET /a%20b/health HTTP/1.1\r\nhost: 127.0.0.1:")
    assert b"\r\nauthorization: Bearer secret\r\n" in head


def test_a_key_cannot_add_a_header():
    with pytest.raises(Unreachable):
        against(SIZED, lambda pool, url: get(pool, url, key="secret\r\nx: y"))


def test_a_closed_port_is_unreachable():
    with pytest.raises(Unreachable):
        asyncio.run(get(Connections(), f"http://127.0.0.1:{free_port()}"))


def test_a_certificate_must_be_trusted(monkeypatch):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with pytest.raises(Unreachable, match="certificate"):
        against(SIZED, get, tls=serving)
    monkeypatch.setattr(connections, "_tls", lambda: trusting)
    assert against(SIZED, get_twice, tls=serving)[0] == [(200, b"hi")] * 2
