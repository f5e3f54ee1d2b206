import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting import downloads
from tests.inference import tiny

REPO = "acme/tiny"
COMMIT = "a" * 40


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(port):
        endpoint = f"http://127.0.0.1:{port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    return use


@pytest.fixture
def local_hub(use_hub, tmp_path):
    """A model hub on this machine, with one model."""
    folder = tiny.write_target(tmp_path / "published", intermediate_size=1024)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = None
            path = folder / self.path.rpartition("/")[2]
            if self.path.partition("?")[0].partition("/revision/")[0] == f"/api/models/{REPO}":
                siblings = [{"rfilename": path.name} for path in folder.iterdir()]
                content = json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode()
            elif self.path.startswith(f"/{REPO}/resolve/") and path.exists():
                content = path.read_bytes()
            elif self.path.startswith(f"/api/models/{REPO}/tree/"):
                files = [{"type": "file", "path": each.name, "size": 1, "oid": COMMIT} for each in folder.iterdir()]
                content = json.dumps(files).encode()
            self.send_response(200 if content else 404)
            if not content and self.path.startswith(f"/{REPO}/"):
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            server.requests += 1

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        use_hub(server.server_port)
        yield server
        server.shutdown()


def test_a_download_shows_progress_and_then_the_hub_is_not_needed(local_hub, capsys):
    folder = hub.find_target(REPO)
    assert f"Downloading {REPO}: 100% of 2 MB" in capsys.readouterr().err
    requests = local_hub.requests
    assert hub.find_target(REPO) == folder
    assert local_hub.requests == requests > 0


def test_a_models_kind_is_learnt_without_its_weights_and_an_embedding_model_brings_its_own_files(local_hub, tmp_path):
    for name in ("modules.json", "sentence_bert_config.json", "pytorch_model.bin", "modelling.py"):
        (tmp_path / "published" / name).write_text("{}")
    assert hub.find_kind(REPO) == "embedding"
    assert not list((tmp_path / "cache").rglob("*.safetensors"))
    folder, requests = hub.find_retrieval_model(REPO), local_hub.requests
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
    assert (folder / "sentence_bert_config.json").exists()
    assert (hub.find_kind(REPO), hub.find_retrieval_model(REPO), local_hub.requests) == ("embedding", folder, requests)


def test_an_embedding_model_that_another_program_cached_gets_the_files_that_make_it_one(local_hub, tmp_path):
    own_files = ("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json", "pooling.json")
    for name in own_files:
        (tmp_path / "published" / name).write_text("{}")
    huggingface_hub.snapshot_download(REPO, ignore_patterns=own_files)
    assert hub.find_kind(REPO) == "embedding"
    assert all((hub.find_retrieval_model(REPO) / name).exists() for name in own_files)


def test_an_interrupted_download_is_completed(local_hub):
    weights = hub.find_target(REPO) / "model.safetensors"
    weights.resolve().unlink()
    weights.unlink()
    hub.find_target(REPO)
    assert weights.exists()


def test_a_mask_embedding_comes_with_its_drafter_and_into_a_cache_that_lacks_it(local_hub, tmp_path):
    (tiny.write_drafter(tmp_path / "published") / "mask_embedding.pt").write_bytes(b"mask")
    path = hub.find_drafter(REPO) / "mask_embedding.pt"
    path.resolve().unlink()
    path.unlink()
    assert (hub.find_drafter(REPO) / path.name).read_bytes() == b"mask"


def test_a_cached_drafter_with_no_mask_embedding_does_not_need_the_hub(local_hub, tmp_path):
    tiny.write_drafter(tmp_path / "published")
    folder, requests = hub.find_drafter(REPO), local_hub.requests
    assert (hub.find_drafter(REPO), local_hub.requests) == (folder, requests)


def test_a_roll_out_from_the_hub_brings_the_mask_embedding_and_no_other_pickle(local_hub, tmp_path):
    for name in ("mask_embedding.pt", "optimiser.pt"):
        (tmp_path / "published" / name).write_text(name)
    (folder := tmp_path / "version").mkdir()
    downloads.from_hub(REPO, folder)
    assert [path.read_text() for path in folder.glob("*.pt")] == ["mask_embedding.pt"]


def test_an_unknown_id_is_told_apart_from_an_unreachable_hub(local_hub, use_hub):
    with pytest.raises(InferenceError, match="No model acme/absent was found"):
        hub.find_target("acme/absent")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_hub(deaf.getsockname()[1])
        with pytest.raises(InferenceError, match=r"Cannot download acme/tiny from the model hub .* Check the network"):
            hub.find_target(REPO)


@pytest.mark.model
def test_an_id_can_name_a_commit():
    folder = hub.find_target(DEFAULT_MODEL)
    assert hub.find_target(f"{DEFAULT_MODEL}@{hub.revision_of(folder)}") == folder == hub.find_target("smollm2-135m")
