import json
import shutil

import pytest
from filelock import FileLock

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.engine.model import load_model
from draftline_inference.training.recipe import Recipe
from draftline_inference.training.train import TrainingJob, train
from tests.inference import tiny
from tests.inference.serving import serving
from tests.support import programs
from tests.support.selection import processes_allowed


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Gives a folder that the first worker to ask has filled, and that all workers of this run share."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def folder(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (done := root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                fill(root / name)
                done.touch()
        return root / name

    return folder


@pytest.fixture(scope="session")
def tiny_target(made_once):
    return made_once("target", tiny.write_target)


@pytest.fixture(scope="session")
def random_drafter(tmp_path_factory):
    return tiny.write_drafter(tmp_path_factory.mktemp("drafter"))


@pytest.fixture(scope="session")
def tiny_prompts(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "prompts.jsonl"
    path.write_text("".join(json.dumps({"prompt": f"Count to {number}"}) + "\n" for number in range(16)))
    return path


@pytest.fixture(scope="session")
def trained_drafter(made_once, tiny_target, tiny_prompts):
    """It has half learnt the tiny target's answers, so some of its drafts are accepted and some are not."""

    def fill(folder):
        job = TrainingJob(
            model=str(tiny_target),
            prompts=tiny_prompts,
            out=folder / "drafter",
            work=folder / "work",
            steps=150,
            max_tokens=16,
            device="cpu",
            recipe=Recipe(rows_a_step=1024),
        )
        train(job, lambda _: None)

    return made_once("trained", fill) / "drafter"


@pytest.fixture(scope="session")
def tiny_model(tiny_target, trained_drafter):
    return load_model(str(tiny_target), str(trained_drafter), "cpu")


@pytest.fixture(scope="session")
def ending_model(tmp_path_factory, tiny_target, trained_drafter):
    """The tiny model with an end-of-text token, which grammars need, and room for a list of tools."""
    folder = shutil.copytree(tiny_target, tmp_path_factory.mktemp("ending") / "target")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tiny.END}))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    return load_model(str(folder), str(trained_drafter), "cpu")


@pytest.fixture(scope="module")
def worker(tiny_model):
    with serving(tiny_model) as client:
        yield client


@pytest.fixture(scope="module")
def ending_worker(ending_model):
    with serving(ending_model) as client:
        yield client


@pytest.fixture(scope="module")
def real_worker(real_model):
    with serving(real_model) as client:
        yield client


@pytest.fixture(scope="session")
def real_model():
    """In float32, as its oracles compute."""
    return load_model(DEFAULT_MODEL, None, "cpu", "float32", cache_tokens=2048)


@pytest.fixture(params=["ours", "torch"])
def kernels(request, monkeypatch):
    """torch's are those that CUDA and MPS run."""
    if request.param == "ours":
        request.getfixturevalue("compiler")
    monkeypatch.setenv("DRAFTLINE_KERNELS", request.param)
    return request.param


@pytest.fixture(scope="session")
def compiler():
    """For a test of what only our own kernels do."""
    with processes_allowed():
        programs.require(programs.has_openmp(), "A C compiler with OpenMP")
