import tracemalloc
import zipfile
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.core.errors import DraftlineError
from draftline.fleet.drafters import checkpoints, versions
from draftline.fleet.drafters.models import Checkpoint, Chunk, DrafterVersion
from draftline.fleet.pools import pools
from tests.support import drafters

pytestmark = pytest.mark.postgres


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_versions_files_come_back_the_same_and_are_never_whole_in_memory(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 1 << 18)
    folder = drafters.write(tmp_path / "in", size=12 << 20)
    (folder / "card.json").write_text("{}")
    expected = contents(folder)
    (folder / "optimiser.pt").write_text("not a part of it")
    tracemalloc.start()
    try:
        versions.write_files(versions.add_version(pool, folder, None, judgement=None), tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()
    assert contents(tmp_path / "out") == expected


def test_a_mask_embedding_is_kept_with_its_version_unless_it_is_damaged(add, folder, tmp_path):
    with zipfile.ZipFile(path := folder / "mask_embedding.pt", "w") as archive:
        archive.writestr("mask_embedding/data.pkl", "only a worker reads this")
    versions.write_files(add(), tmp_path / "out")
    assert contents(tmp_path / "out")[path.name] == path.read_bytes()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DraftlineError, match=r"mask_embedding\.pt is cut short"):
        add()


def test_versions_are_numbered_within_a_pool_logged_and_never_changed(add, folder):
    first, second = add(), add()
    other = versions.add_version(pools.named("other"), folder, None, judgement=None)
    assert [(each.name, each.status) for each in (first, second, other)] == [
        ("main:v1", "offered"),
        ("main:v2", "offered"),
        ("other:v1", "unjudged"),
    ]
    assert DrafterVersion.objects.get(pk=first.pk).judgement == drafters.judged()
    assert AuditEvent.objects.filter(action="drafter.added").count() == 3
    with pytest.raises(TypeError):
        first.save()


@pytest.mark.parametrize("figures", [{"low": 1}, {"identical_outputs": 0.99}])
def test_one_that_is_not_surely_faster_or_changes_answers_is_rejected_without_its_files(add, figures, tmp_path):
    version = add(**figures)
    assert version.status == "rejected" and not Chunk.objects.exists()
    with pytest.raises(DraftlineError, match="It was rejected"):
        versions.write_files(version, tmp_path)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", lambda _: b"\xff{", "config.json is not JSON"),
        ("config.json", lambda _: b'{"architectures": ["LlamaForCausalLM"]}', "not that of a DFlash"),
        ("model.safetensors", lambda whole: whole[:-1], "cut short"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "cut short or damaged"),
    ],
)
def test_a_folder_that_is_no_drafter_is_refused(add, folder, name, spoil, cause):
    path = folder / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(DraftlineError, match=cause):
        add()
    assert not Checkpoint.objects.exists()


def test_a_damaged_file_is_not_written(add, tmp_path):
    version = add()
    Chunk.objects.filter(name="model.safetensors").update(content=b"damaged")
    with pytest.raises(DraftlineError, match="fails its SHA-256 check"):
        versions.write_files(version, tmp_path / "out")
    assert list(contents(tmp_path / "out")) == ["config.json"]


def test_files_go_when_they_never_became_a_version_or_with_their_pool(add, pool, folder, staff):
    kept = add().checkpoint
    checkpoints.store(pool, [folder / "config.json"])
    Checkpoint.objects.update(created_at=timezone.now() - timedelta(days=2))
    checkpoints.delete_abandoned()
    assert list(Checkpoint.objects.all()) == [kept]
    assert staff.browser.post(f"/console/fleet/pools/{pool.pk}/remove/").status_code == 302
    assert not Chunk.objects.exists()
