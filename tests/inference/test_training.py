from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from draftline_inference.card import read_card
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.errors import InferenceError
from draftline_inference.model import load_model
from draftline_inference.networks.config import read_drafter_config
from draftline_inference.training import corpus, fit
from draftline_inference.training import train as training
from draftline_inference.training.student import Student
from draftline_inference.training.train import Job, train
from tests.inference import tiny


@pytest.fixture
def job(tiny_target, tiny_prompts, tmp_path):
    folders = {"out": tmp_path / "out", "work": tmp_path / "work"}
    return Job(model=str(tiny_target), prompts=tiny_prompts, steps=6, max_tokens=8, device="cpu", **folders)


def quietly(*_):
    pass


def served_acceptance_length(model, prompts, max_tokens):
    finished = tiny.run(Engine(model), *(Request(prompt, GREEDY, max_tokens) for prompt in prompts))
    return (max_tokens - 1) * len(prompts) / sum(updates[-1].speculation.steps for _, updates in finished)


def test_training_teaches_the_drafter_the_targets_answers(tiny_target, tiny_model, random_drafter):
    prompts = [tiny_model.tokenizer.encode_chat([{"role": "user", "content": f"Count to {n}"}]) for n in range(16)]
    untrained = load_model(str(tiny_target), str(random_drafter), "cpu")
    assert served_acceptance_length(untrained, prompts, 16) < 1.1
    assert served_acceptance_length(tiny_model, prompts, 16) > 1.5


def test_the_export_drafts_as_well_in_the_engine_as_the_card_says(tiny_model, trained_drafter):
    _, held_out = training._split(corpus.read_shard(corpus.shard_path(trained_drafter.with_name("work"), 0)))
    prompts = [example.tokens[: example.prompt_length].tolist() for example in held_out]
    stated = read_card(trained_drafter).validation_acceptance_length
    assert served_acceptance_length(tiny_model, prompts, 16) == pytest.approx(stated, rel=0.1)


def test_a_block_in_training_sees_nothing_from_its_anchor_on(tiny_model, trained_drafter):
    examples = corpus.read_shard(corpus.shard_path(trained_drafter.with_name("work"), 0))
    student = Student(read_drafter_config(trained_drafter), tiny_model.target, examples)
    network, example = student.network, examples[0]
    anchors = example.prompt_length + torch.tensor([2, 0, 9])

    def hidden(anchors):
        embedded = tiny_model.target.embed(network.block_tokens(example.tokens[anchors]))
        return network(embedded, student._contexts([(example, anchors)]))

    torch.testing.assert_close(hidden(anchors), torch.cat([hidden(anchor[None]) for anchor in anchors]))


def test_a_stopped_run_resumes_to_the_same_drafter(job, tmp_path, monkeypatch):
    def stop_half_way(doing, done, _):
        if doing.startswith("Training") and done == 3:
            raise KeyboardInterrupt

    unbroken = replace(job, out=tmp_path / "unbroken", work=tmp_path / "unbroken-work")
    train(unbroken, quietly)
    monkeypatch.setattr(fit, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(job, stop_half_way)
    monkeypatch.delattr(training, "answer")
    shown = []
    train(job, lambda doing, done, _: shown.append(done) if doing.startswith("Training") else None)
    assert shown == [3, 4, 5, 6]
    torch.testing.assert_close(*(load_file(each.out / "model.safetensors") for each in (job, unbroken)))


def test_answers_from_another_run_are_not_reused(job):
    train(job, quietly)
    with pytest.raises(InferenceError, match="holds a run with another"):
        train(replace(job, max_tokens=9), quietly)


def test_mistakes_are_found_before_any_work(job, tiny_target, tiny_prompts):
    for change, message in [
        ({"limit": 3}, "Give at least 8"),
        ({"max_tokens": 500}, "line 1: .* do not fit the context"),
        ({"out": tiny_target}, "something other than a drafter"),
        ({"out": tiny_prompts / "below-a-file"}, "Not a directory"),
    ]:
        with pytest.raises(InferenceError, match=message):
            train(replace(job, **change), lambda *_: pytest.fail("work began"))


def test_divergence_is_an_error_and_exports_nothing(job, monkeypatch):
    monkeypatch.setattr(fit, "_HINT_WEIGHT", float("nan"))
    with pytest.raises(InferenceError, match="diverged"):
        train(job, quietly)
    assert list(job.out.iterdir()) == []
