"""Large and slow uploads and downloads, and what their neighbours notice."""

import asyncio
import hashlib
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
import requests

from draftline.core.errors import DraftlineError
from draftline.files import uploading
from draftline.files.folder import Folder
from draftline.files.models import File
from draftline.gateway.body_budget import BodyBudget, Share
from draftline.server import transfers
from tests.platform.files.test_files_api import LINE, stored, upload
from tests.support.calls import Api
from tests.support.waiting import wait_until

MIB = 1 << 20
FORM = {"content-type": "multipart/form-data; boundary=b"}


@pytest.fixture
def budgets(gateway):
    return gateway.config.app.django.transfers


@pytest.fixture
def begin(gateway):
    """Sends the head of a request, and no body."""

    def send_head(line, headers):
        connection = stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", int(gateway.url.rpartition(":")[2])))
        lines = [f"{line} HTTP/1.1", "host: localhost", *(f"{name}: {value}" for name, value in headers.items())]
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return connection

    with ExitStack() as stack:
        yield send_head


def answer_on(connection):
    (response := HTTPResponse(connection)).begin()
    return response


def declaring(mebibytes, headers):
    return {**FORM, **headers, "content-length": mebibytes * MIB}


def in_chunks(mebibytes):
    yield b'--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
    yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="large.jsonl"\r\n\r\n'
    yield from (bytes([128 + number % 128]) * MIB for number in range(mebibytes))
    yield b"\r\n--b--\r\n"


def check_round_trip_in_flat_memory(api, mebibytes):
    api.sdk().files.content(upload(api).json()["id"])  # which loads all that is needed
    sent, got = hashlib.sha256(), hashlib.sha256()
    for piece in in_chunks(mebibytes):
        sent.update(piece if len(piece) == MIB else b"")
    tracemalloc.start()
    try:
        made = api.post(in_chunks(mebibytes), "/v1/files", **FORM).json()
        with requests.get(f"{api.url}/v1/files/{made['id']}/content", headers=api.headers, stream=True) as download:
            for piece in download.iter_content(MIB):
                got.update(piece)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (made["bytes"], got.digest()) == (mebibytes * MIB, sent.digest())
    assert peak < 20 * MIB
    return made["id"]


@pytest.mark.parametrize("mebibytes", [40, pytest.param(200, marks=pytest.mark.repeat)])
def test_a_large_file_goes_up_and_comes_down_in_flat_memory(api, budgets, mebibytes):
    api.sdk().files.delete(check_round_trip_in_flat_memory(api, mebibytes))
    wait_until(lambda: budgets.memory.free == transfers.DOWNLOADS_MEMORY_BYTES)
    assert budgets.disk.free == transfers.UPLOADS_DISK_BYTES


def test_a_stranger_or_too_large_a_file_is_refused_before_its_body(api, owner, begin):
    session = {"cookie": f"draftline_session={owner.browser.cookies['draftline_session'].value}"}
    for path, mebibytes, headers, status in [
        ("/v1/files", 100, {}, 401),
        ("/v1/files", 100, {"authorization": "Bearer wrong"}, 401),
        ("/v1/files", 100, session, 401),
        ("/v1/files", 201, api.headers, 413),
        ("/batches/", 100, {}, 303),
        ("/batches/", 100, {"cookie": "draftline_session=made-up-session"}, 303),
        ("/batches/", 100, api.headers, 303),
        ("/batches/", 201, session, 413),
        ("/keys/", 3, session, 413),
    ]:
        assert answer_on(begin(f"POST {path}", declaring(mebibytes, headers))).status == status, (path, headers)


def test_a_body_of_no_declared_length_is_stopped_at_the_limit(api, monkeypatch):
    monkeypatch.setattr(uploading, "MAX_FILE_BYTES", MIB)
    assert api.post(in_chunks(3), "/v1/files", **FORM).status_code == 413


def test_slow_uploads_take_half_of_the_disk_at_most_and_hold_up_nobody(api, stranger, begin, budgets):
    slow = [begin("POST /v1/files", declaring(200, api.headers)) for _ in range(2)]
    wait_until(lambda: budgets.disk.free == transfers.UPLOADS_DISK_BYTES - 400 * MIB)
    third = answer_on(begin("POST /v1/files", declaring(200, api.headers)))
    assert (third.status, third.headers["retry-after"]) == (503, "2")
    assert upload(api).ok and upload(Api(api.url, stranger.secret)).ok and api.get("/v1/models")
    for connection in slow:
        connection.close()
    wait_until(lambda: budgets.disk.free == transfers.UPLOADS_DISK_BYTES)


def test_an_upload_that_stops_is_dropped(api, begin, monkeypatch):
    monkeypatch.setattr("draftline.gateway.uploads.GRACE_SECONDS", 0.2)
    assert answer_on(begin("POST /v1/files", declaring(100, api.headers))).status == 408


@pytest.mark.parametrize("copy", ["body", "file"])
def test_a_full_temporary_disk_is_a_503(api, monkeypatch, copy):
    def opener(**options):
        opened.append(None)
        is_full = len(opened) == {"body": 1, "file": 2}[copy]
        return open("/dev/full", "r+b", buffering=0) if is_full else real(**options)  # noqa: PTH123

    opened, real = [], transfers.tempfile.TemporaryFile
    monkeypatch.setattr("tempfile.TemporaryFile", opener)
    assert upload(api, b"x" * 3 * MIB).json()["error"]["code"] == "storage_unavailable"
    assert not File.objects.exists()


def test_downloads_that_nobody_reads_hold_a_piece_each_and_no_slot(api, begin, budgets):
    path = f"/v1/files/{upload(api, b'x' * 24 * MIB).json()['id']}/content"
    unread = [begin(f"GET {path}", api.headers) for _ in range(10)]
    wait_until(lambda: budgets.memory.free == transfers.DOWNLOADS_MEMORY_BYTES - 20 * MIB)
    assert api.get("/v1/models") and len(requests.get(api.url + path, headers=api.headers).content) == 24 * MIB
    assert len(answer_on(unread[0]).read()) == 24 * MIB
    for connection in unread:
        connection.close()
    wait_until(lambda: budgets.memory.free == transfers.DOWNLOADS_MEMORY_BYTES)


def test_a_download_that_is_being_read_is_not_dropped_for_another(monkeypatch):
    clock, aborted = [0.0], []
    monkeypatch.setattr("draftline.gateway.body_budget.time", SimpleNamespace(monotonic=lambda: clock[0]))

    async def story():
        moving = transfers.Transfers()
        moving.memory = BodyBudget(3 * MIB)

        async def read_steadily(message):
            clock[0] += transfers.STALL_SECONDS / 4
            with suppress(DraftlineError):
                moving.memory.grow(Share("another"), 3 * MIB // 2)

        scope = {"abort": lambda: aborted.append(True), "gone": asyncio.Future()}
        await moving.download("reader", iter([bytes(2 * MIB)] * 5), {}, scope, read_steadily)

    asyncio.run(story())
    assert clock[0] > transfers.STALL_SECONDS and not aborted


@pytest.mark.parametrize("line", ["GET /models/", "POST /v1/files"])
def test_a_content_type_in_an_unknown_character_set_is_a_400(api, begin, line):
    headers = {**api.headers, "content-type": "text/plain; a*=nope''a%20", "content-length": 0}
    assert answer_on(begin(line, headers)).status == 400


def test_a_storage_that_hangs_holds_up_no_other_route(api, monkeypatch):
    files, hanging, is_back = api.sdk().files, [], threading.Event()
    kept, *doomed = (upload(api).json()["id"] for _ in range(3))

    def hang(method):
        return lambda *given: (hanging.append(method), is_back.wait(30), method(*given))[-1]

    for name in ("save", "read", "delete"):
        monkeypatch.setattr(Folder, name, hang(getattr(Folder, name)))
    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(files.delete, file_id) for file_id in doomed]
        calls += [threads.submit(files.content, kept) for _ in range(4)]
        calls += [threads.submit(files.create, file=LINE, purpose="batch") for _ in range(2)]
        wait_until(lambda: len(hanging) == 6)  # the organisation's half of each lane
        assert api.get("/v1/models") and api.chat().ok and requests.get(f"{api.url}/models/").ok
        assert files.retrieve(kept).id == kept and not any(call.done() for call in calls)
        is_back.set()
    assert all(call.result() for call in calls)


def test_a_download_that_fails_never_looks_whole(api, folder, caplog):
    url = f"{api.url}/v1/files/{upload(api, b'x' * 5 * MIB).json()['id']}/content"
    [path] = stored(folder)
    path.write_bytes(b"x" * 3 * MIB)
    with pytest.raises(requests.RequestException):
        requests.get(url, headers=api.headers)
    path.unlink()
    gone = requests.get(url, headers=api.headers)
    assert (gone.status_code, "no longer stored" in gone.text) == (404, True)
    assert [record.name for record in caplog.records] == ["draftline.files.storing"]
