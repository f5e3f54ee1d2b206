"""Files in a real S3 server."""

import tracemalloc
from contextlib import closing

import openai
import pytest
from botocore.config import Config

from draftline.batches import checking, ending
from draftline.core import environment
from draftline.files import storing
from draftline.files.bucket import Bucket
from draftline.files.models import File
from draftline.ops.doctor import file_storage
from draftline.ops.doctor.findings import CheckFailed
from tests.platform.files.test_files_api import LINE, upload
from tests.platform.files.test_transfers import MIB, check_round_trip_in_flat_memory
from tests.support import programs
from tests.support.batches import chats, results, submit
from tests.support.s3 import S3
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def server():
    with closing(S3(programs.require(programs.s3_server(), "MinIO"))) as server:
        yield server


@pytest.fixture
def s3(server, folder, settings, monkeypatch):
    for name, value in server.new_bucket().items():
        monkeypatch.setenv(name, value)
    settings.STORAGES = {**settings.STORAGES, "default": environment.file_storage()}
    return server


def test_a_large_file_is_stored_read_and_erased_in_flat_memory(s3, api, owner):
    file = storing.find(owner.organisation.pk, check_round_trip_in_flat_memory(api, 48))
    assert f"site/{owner.organisation.pk}/{file.public_id}" in s3.stored()
    tracemalloc.start()
    with storing.opened(file) as content:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (content.seek(47 * MIB), content.read(1), peak < 8 * MIB) == (47 * MIB, bytes([128 + 47]), True)
    for each in api.sdk().files.list():
        api.sdk().files.delete(each.id)
    assert (s3.stored(), File.objects.count()) == ([], 0)
    with pytest.raises(FileNotFoundError), storing.opened(file):
        pass


def test_a_whole_batch_runs_through_the_bucket(s3, api, folder):
    client = api.sdk()
    batch_id = submit(client, chats(20)).id
    checking.check_all()
    wait_until(lambda: ending.end_all() or client.batches.retrieve(batch_id).status == "completed", "the batch")
    answers = results(client, client.batches.retrieve(batch_id).output_file_id)
    assert [each["custom_id"] for each in answers] == [each["custom_id"] for each in chats(20)]
    assert len(s3.stored()) == 2 and not folder.exists()


def test_content_that_has_left_the_bucket_is_a_404(s3, api):
    file_id = upload(api).json()["id"]
    s3.client.delete_object(Bucket=s3.bucket, Key=s3.stored()[0])
    with pytest.raises(openai.NotFoundError, match="no longer stored"):
        api.sdk().files.content(file_id)


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_an_outage_is_a_503_and_what_was_deleted_in_it_is_erased_afterwards(s3, api, monkeypatch, outage):
    impatient = Config(read_timeout=1, retries={"total_max_attempts": 1})
    monkeypatch.setattr(Bucket, "client_config", Bucket.client_config.merge(impatient))
    files = api.sdk().files
    kept, deleted = (upload(api).json()["id"] for _ in range(2))
    with getattr(s3, outage)():
        for call in (lambda: files.create(file=LINE, purpose="batch"), lambda: files.content(kept)):
            with pytest.raises(openai.InternalServerError) as refusal:
                call()
            assert (refusal.value.status_code, refusal.value.code) == (503, "storage_unavailable")
        assert files.delete(deleted).deleted and [file.id for file in files.list()] == [kept]
    storing.delete_expired()
    assert files.content(kept).content == LINE and not any(deleted in key for key in s3.stored())


def test_the_doctor_uses_the_bucket_and_leaves_nothing_in_it(s3, db):
    assert f"s3://{s3.bucket}/site" in file_storage.works()
    assert s3.stored() == []


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("AWS_SECRET_ACCESS_KEY", "wrong", "SignatureDoesNotMatch"), ("DRAFTLINE_FILES_URL", "s3://none", "NoSuchBucket")],
)
def test_the_doctor_names_a_wrong_setting(s3, db, settings, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    settings.STORAGES = {**settings.STORAGES, "default": environment.file_storage()}
    with pytest.raises(CheckFailed, match=cause):
        file_storage.works()
