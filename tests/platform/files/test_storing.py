"""What is stored and erased, whatever fails on the way."""

import io
import subprocess
import sys
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from draftline.core import environment
from draftline.core.errors import DraftlineError
from draftline.files import storing
from draftline.files.folder import Folder
from draftline.files.models import File
from draftline.ops.doctor import file_storage
from draftline.ops.doctor.findings import CheckFailed, CheckNote
from draftline.teams import closing
from tests.deployment.production import safe_environment
from tests.platform.files.test_files_api import stored


def put(person, content=b"results", life=storing.LONGEST_LIFE):
    file = storing.put(person.organisation.pk, io.BytesIO(content), "results.jsonl", File.Purpose.BATCH_OUTPUT)
    if life:
        storing.publish(file, life)
    return file


def later(**span):
    return time_machine.travel(timezone.now() + timedelta(**span))


def test_a_file_is_hidden_when_it_expires_and_then_erased(owner, folder):
    short, long = put(owner, life=timedelta(hours=1)), put(owner, life=timedelta(days=99))
    with later(hours=2):
        assert (list(storing.kept(owner.organisation.pk)), storing.used_bytes(owner.organisation.pk)) == ([long], 7)
        storing.delete_expired()
    assert [path.name for path in stored(folder)] == [long.public_id]
    with pytest.raises(FileNotFoundError), storing.opened(short):
        pass
    with later(days=30, seconds=1):
        storing.delete_expired()
    assert (stored(folder), File.objects.count()) == ([], 0)


def test_results_are_stored_past_the_quota(owner, settings):
    settings.FILES_MIB = 1
    with storing.opened(put(owner, b"x" * (2 << 20) + b"end")) as content:
        assert (content.seek(2 << 20), content.read()) == (2 << 20, b"end")


def test_a_file_that_was_never_published_is_erased_and_cannot_come_back(owner, folder):
    file = put(owner, life=None)
    storing.delete_expired()
    assert len(stored(folder)) == 1 and not storing.kept(owner.organisation.pk)
    with later(hours=4):
        storing.delete_expired()
    assert stored(folder) == []
    with pytest.raises(DraftlineError):
        storing.publish(file)


def test_what_a_failed_write_left_is_soon_erased(owner, folder):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("No space left on device")
            return super().read(size)

    with pytest.raises(DraftlineError) as refusal:
        storing.put(owner.organisation.pk, Failing(b"x" * 100_000), "a", File.Purpose.BATCH)
    assert (refusal.value.status, len(stored(folder))) == (503, 1)
    with later(minutes=2):
        storing.delete_expired()
    assert (stored(folder), File.objects.count()) == ([], 0)


def test_one_file_that_cannot_be_erased_is_hidden_and_keeps_no_other(owner, folder, monkeypatch):
    _, stuck, _ = (put(owner) for _ in range(3))
    delete = Folder.delete

    def fail_for_one(storage, name):
        if name == stuck.storage_name:
            raise PermissionError
        delete(storage, name)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", fail_for_one)
        storing.delete(stuck)
        assert stuck not in storing.kept(owner.organisation.pk)
        storing.delete_all(owner.organisation.pk)
        storing.delete_expired()
    assert (list(File.objects.all()), len(stored(folder))) == ([stuck], 1)
    storing.delete_expired()
    assert stored(folder) == []


@pytest.mark.postgres
def test_closing_erases_an_organisations_files_even_one_that_was_being_written(owner, stranger, folder):
    _, being_written, theirs = put(owner), put(owner, life=None), put(stranger)
    closing.close_organisation(owner.member)
    storing.delete_expired()
    assert set(File.objects.all()) == {being_written, theirs}
    storing.publish(being_written)
    storing.delete_expired()
    assert [path.name for path in stored(folder)] == [theirs.public_id]


def test_while_batches_are_off_no_row_is_lost_and_the_doctor_says_how_to_switch_them_on(owner, settings):
    put(owner)
    settings.FILES_ON = False
    with later(days=31):
        storing.delete_expired()
    assert File.objects.exists()
    with pytest.raises(CheckNote, match="Set DRAFTLINE_FILES_URL"):
        file_storage.works()


def test_the_doctor_finds_a_folder_that_is_not_shared_or_not_usable(owner, folder, settings):
    file = put(owner)
    assert str(folder) in file_storage.works()
    [path] = stored(folder)
    for location, cause in ((folder.with_name("own"), f"{file.public_id}, is not in"), (path, "Cannot use the folder")):
        settings.STORAGES = {**settings.STORAGES, "default": environment.folder_storage(location)}
        with pytest.raises(CheckFailed, match=cause):
            file_storage.works()


@pytest.mark.parametrize(
    ("given", "location"),
    [("s3://bucket", ""), ("s3://bucket/", ""), ("s3://my.bucket/a/b/", "a/b"), ("file:///srv/a%20b", "/srv/a b")],
)
def test_the_storage_is_named_by_one_address(monkeypatch, given, location):
    monkeypatch.setenv("DRAFTLINE_FILES_URL", given)
    assert environment.file_storage()["OPTIONS"]["location"] == location


@pytest.mark.parametrize(
    "given", ["bucket", "/srv", "file://srv", "s3://", "s3://bucket/../a", "https://s3.example.com", "s3://a:hunter2@b"]
)
def test_a_wrong_address_is_refused_and_not_repeated(monkeypatch, given):
    monkeypatch.setenv("DRAFTLINE_FILES_URL", given)
    with pytest.raises(DraftlineError, match="must look like s3://bucket") as refusal:
        environment.file_storage()
    assert "hunter2" not in refusal.value.message


@pytest.mark.process
@pytest.mark.parametrize(("address", "is_on"), [("", False), ("s3://bucket", True)])
def test_production_has_batches_only_with_shared_storage_and_starts_without_boto3(tmp_path, address, is_on):
    script = """if True:
        import sys
        from draftline.core import startup
        startup.load_django()
        from draftline.files import api, storing
        from draftline.server import asgi
        print(storing.is_on(), "boto3" in sys.modules)"""
    variables = safe_environment(tmp_path, DRAFTLINE_FILES_URL=address)
    assert subprocess.check_output([sys.executable, "-c", script], env=variables, text=True) == f"{is_on} False\n"
