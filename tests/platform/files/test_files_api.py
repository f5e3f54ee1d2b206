"""The Files API, through a real server and OpenAI's SDK."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import openai
import pytest
import requests

from draftline.accounts import suspension
from draftline.files import storing, uploading
from draftline.files.models import File
from tests.support.calls import Api

LINE = b'{"custom_id": "1"}\n'
DAY = 24 * 3600


def upload(api, content=LINE, name="requests.jsonl", **fields):
    form = {"purpose": "batch", **fields}
    return requests.post(f"{api.url}/v1/files", form, files={"file": (name, content)}, headers=api.headers)


def error_of(response):
    return response.status_code, response.json()["error"]["param"], response.json()["error"]["message"]


def stored(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("size", [1, 5 << 20])
def test_a_file_is_uploaded_read_and_erased(api, folder, size):
    files, content = api.sdk().files, os.urandom(size)
    made = files.create(file=("requests.jsonl", content), purpose="batch")
    assert (made.object, made.bytes, made.filename, made.purpose) == ("file", size, "requests.jsonl", "batch")
    assert made.expires_at - made.created_at == 30 * DAY
    assert files.wait_for_processing(made.id) == files.retrieve(made.id) == made
    assert files.content(made.id).content == content
    head = requests.head(f"{api.url}/v1/files/{made.id}/content", headers=api.headers)
    assert (head.status_code, head.headers["content-length"]) == (200, str(size))

    [path] = stored(folder)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent, folder)] == [0o600, 0o700, 0o700]

    assert files.delete(made.id).to_dict() == {"id": made.id, "object": "file", "deleted": True}
    assert (stored(folder), File.objects.count()) == ([], 0)
    for call in (files.retrieve, files.content, files.delete):
        with pytest.raises(openai.NotFoundError):
            call(made.id)


def test_a_list_is_paged_in_either_order_even_while_its_files_are_deleted(api):
    files = api.sdk().files
    ids = [upload(api).json()["id"] for _ in range(5)]
    assert [file.id for file in files.list(limit=2)] == ids[::-1]
    assert [file.id for file in files.list(limit=2, order="asc", purpose="batch")] == ids
    assert list(files.list(purpose="batch_output")) == list(files.list(purpose="fine-tune")) == []
    page = files.list(limit=2).to_dict()
    assert (page["first_id"], page["last_id"], page["has_more"]) == (ids[4], ids[3], True)
    assert [files.delete(file.id).id for file in files.list(limit=2)] == ids[::-1]


def test_a_file_can_expire_sooner(api):
    expiry = {"anchor": "created_at", "seconds": 3600}
    made = api.sdk().files.create(file=LINE, purpose="batch", expires_after=expiry)
    assert made.expires_at - made.created_at == 3600


def test_a_bad_upload_is_refused_with_its_cause_and_stores_nothing(api, folder, monkeypatch):
    monkeypatch.setattr(uploading, "MAX_FILE_BYTES", 1 << 20)
    url, seconds, anchor = f"{api.url}/v1/files", "expires_after[seconds]", "expires_after[anchor]"
    form = {"content-type": "multipart/form-data; boundary=b"}
    for response, status, param, says in [
        (upload(api, b""), 400, "file", "is empty"),
        (upload(api, b"x" * ((1 << 20) + 1)), 413, "file", "at most 1 MiB"),
        (upload(api, purpose="fine-tune"), 400, "purpose", "only for batches"),
        (upload(api, purpose="batch_output"), 400, "purpose", "only for batches"),
        (upload(api, purpose=None), 400, "purpose", "required"),
        (upload(api, **{seconds: 31 * DAY}), 400, seconds, "2592000"),
        (upload(api, **{seconds: "soon"}), 400, seconds, "integer"),
        (upload(api, **{anchor: "last_active_at"}), 400, anchor, "created_at"),
        (upload(api, expires="3600"), 400, "expires", "no such field"),
        (upload(api, name=".."), 400, "file", "with its name"),
        (upload(api, name="n" * 2000), 400, None, "name is too long"),
        (requests.post(url, files={"purpose": (None, "batch")}, headers=api.headers), 400, "file", "one file"),
        (requests.post(url, files=[("file", LINE)] * 2, headers=api.headers), 400, "file", "one file"),
        (requests.post(url, files=[("file", LINE)] * 101, headers=api.headers), 400, None, "cannot be read"),
        (requests.post(url, json={"purpose": "batch"}, headers=api.headers), 415, None, "curl -F"),
        (api.post(LINE, "/v1/files", **{"content-type": "multipart/form-data"}), 400, None, "boundary"),
        (api.post(LINE, "/v1/files", **form), 400, "file", "one file"),
        (api.post(LINE, "/v1/files", **form, **{"content-encoding": "gzip"}), 415, None, "no Content-Encoding"),
    ]:
        assert error_of(response)[:2] == (status, param) and says in error_of(response)[2], response.text
    assert (stored(folder), File.objects.count()) == ([], 0)


def test_a_form_that_is_cut_short_stores_nothing(api):
    body = b'--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
    body += b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + LINE
    assert api.post(body, "/v1/files", **{"content-type": "multipart/form-data; boundary=b"}).status_code == 400


def test_odd_names_stay_text(api, folder):
    for sent, kept in {
        "../../up.jsonl": "up.jsonl",
        "C:\\data\\a.jsonl": "a.jsonl",
        "nul\x00.jsonl": "nul.jsonl",
        "请求 ü's;.jsonl": "请求 ü's;.jsonl",
        "&quot;<b>.jsonl": '"<b>.jsonl',
        "n" * 600 + ".jsonl": "n" * 249 + ".jsonl",
    }.items():
        made = upload(api, name=sent).json()
        got = requests.get(f"{api.url}/v1/files/{made['id']}/content", headers=api.headers)
        assert (made["filename"], got.content) == (kept, LINE)
        assert got.headers["content-disposition"].startswith("attachment; filename")
    assert all(path.name.startswith("file-") for path in stored(folder))


@pytest.mark.postgres
def test_odd_ids_and_filters_are_refused(api):
    for odd in ("%00", "file-%00", "%27%22", "%E8%AF%B7", "%FF", "f" * 5000):
        for method, tail in (("GET", ""), ("DELETE", ""), ("GET", "/content")):
            assert requests.request(method, f"{api.url}/v1/files/{odd}{tail}", headers=api.headers).status_code == 404
    for query in ("after=%00", "after=x", "purpose=%00", "limit=0", "limit=10001", "order=up", "colour=red"):
        refusal = requests.get(f"{api.url}/v1/files?{query}", headers=api.headers)
        assert error_of(refusal)[:2] == (400, query.partition("=")[0])


def test_another_organisation_cannot_see_a_file(api, stranger):
    file_id, theirs = upload(api).json()["id"], Api(api.url, stranger.secret).sdk().files
    assert list(theirs.list()) == []
    for call in (theirs.retrieve, theirs.content, theirs.delete):
        with pytest.raises(openai.NotFoundError):
            call(file_id)
    assert api.sdk().files.content(file_id).content == LINE


def test_a_suspended_organisation_cannot_upload(api, owner):
    suspension.suspend(owner.organisation, None, reason="Abuse")
    assert error_of(upload(api))[0] == 403


def test_uploads_stop_at_the_quota_until_a_file_is_deleted(api, settings, monkeypatch):
    settings.FILES_MIB = 1
    first = upload(api, b"x" * (1 << 20)).json()
    refusal = upload(api)
    assert (refusal.json()["error"]["code"], "may take 1 MiB" in refusal.text) == ("storage_full", True)
    api.sdk().files.delete(first["id"])
    monkeypatch.setattr(uploading, "MOST_FILES", 1)
    assert upload(api).ok
    assert "may keep 1 files" in upload(api).text


@pytest.mark.postgres
def test_of_two_uploads_that_race_for_the_last_room_one_is_kept(api, folder, settings, monkeypatch):
    settings.FILES_MIB, both_stored, put = 1, Barrier(2, timeout=30), storing.put
    monkeypatch.setattr(storing, "put", lambda *given: (put(*given), both_stored.wait())[0])
    with ThreadPoolExecutor() as threads:
        statuses = threads.map(lambda _: upload(api, b"x" * 600_000).status_code, range(2))
    assert sorted(statuses) == [200, 400]
    assert len(stored(folder)) == File.objects.count() == 1


def test_every_route_says_when_batches_are_off(api, settings):
    one = f"{api.url}/v1/files/{upload(api).json()['id']}"
    settings.FILES_ON = False
    reads = [requests.get(url, headers=api.headers) for url in (f"{api.url}/v1/files", one, f"{one}/content")]
    for response in (upload(api), *reads, requests.delete(one, headers=api.headers)):
        assert (response.status_code, response.json()["error"]["code"]) == (403, "batches_off")
        assert "DRAFTLINE_FILES_URL" in response.text
