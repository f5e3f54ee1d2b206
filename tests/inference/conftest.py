import json

import pytest

from draftline_inference.defaults import DEFAULT_MODEL
from draftline_inference.model import load_model
from draftline_inference.training.train import Job, train
from tests.inference import tiny


@pytest.fixture(scope="session")
def tiny_target(tmp_path_factory):
    return tiny.write_target(tmp_path_factory.mktemp("target"))


@pytest.fixture(scope="session")
def random_drafter(tmp_path_factory):
    return tiny.write_drafter(tmp_path_factory.mktemp("drafter"))


@pytest.fixture(scope="session")
def tiny_prompts(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "prompts.jsonl"
    path.write_text("".join(json.dumps({"prompt": f"Count to {number}"}) + "\n" for number in range(16)))
    return path


@pytest.fixture(scope="session")
def trained_drafter(tmp_path_factory, tiny_target, tiny_prompts):
    """It has half learnt the tiny target's answers, so some of its drafts are accepted and some are not."""
    folder = tmp_path_factory.mktemp("trained")
    job = Job(
        model=str(tiny_target),
        prompts=tiny_prompts,
        out=folder / "drafter",
        work=folder / "work",
        steps=200,
        max_tokens=16,
        device="cpu",
    )
    train(job, lambda *_: None)
    return job.out


@pytest.fixture(scope="session")
def tiny_model(tiny_target, trained_drafter):
    return load_model(str(tiny_target), str(trained_drafter), "cpu")


@pytest.fixture(scope="package")
def real_model():
    return load_model(DEFAULT_MODEL, device_name="cpu")
