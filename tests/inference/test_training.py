import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock
import pytest
import torch
from dflash.model import DFlashDraftModel
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from draftline_inference.checkpoints.card import read_card
from draftline_inference.checkpoints.config import read_drafter_config
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.prompts.files import Prompt, read_prompts
from draftline_inference.prompts.requests import request_for
from draftline_inference.training import loop, losses
from draftline_inference.training import train as training
from draftline_inference.training.answers import answer
from draftline_inference.training.attention import ContextAttention
from draftline_inference.training.corpus import Corpus, find_shard
from draftline_inference.training.recipe import Architecture, Recipe
from draftline_inference.training.student import Student
from draftline_inference.training.train import TrainingJob, train
from tests.inference import tiny


@pytest.fixture
def job(tiny_target, tiny_prompts, tmp_path):
    folders = {"out": tmp_path / "out", "work": tmp_path / "work"}
    settings = {"steps": 6, "max_tokens": 8, "device": "cpu", "recipe": Recipe(rows_a_step=512)}
    return TrainingJob(model=str(tiny_target), prompts=tiny_prompts, **settings, **folders)


def quietly(_):
    pass


def stop_at(step):
    def show(now):
        if now.detail == f"step {step}":
            raise KeyboardInterrupt

    return show


def steps_shown(job):
    shown = []
    train(job, shown.append)
    return [int(each.detail.split()[1]) for each in shown if each.doing == "Training"]


def served_acceptance_length(model, prompts, max_tokens):
    finished = tiny.run(Engine(model), *(Request(prompt, GREEDY, max_tokens) for prompt in prompts))
    return (max_tokens - 1) * len(prompts) / sum(updates[-1].speculation.steps for _, updates in finished)


def corpora_of(drafter):
    """The held-out answers, and those that were learnt."""
    taps = read_drafter_config(drafter).dflash.target_layer_ids
    return sorted(
        (Corpus([find_shard(path, taps)], taps) for path in drafter.with_name("work").glob("answers*")), key=len
    )


def test_training_teaches_the_drafter_the_targets_answers(tiny_target, tiny_model, random_drafter):
    prompts = [tiny_model.tokenizer.encode_chat([{"role": "user", "content": f"Count to {n}"}]) for n in range(16)]
    untrained = load_model(str(tiny_target), str(random_drafter), "cpu")
    assert served_acceptance_length(untrained, prompts, 16) < 1.1
    assert served_acceptance_length(tiny_model, prompts, 16) > 1.5


def test_hardware_without_bfloat16_is_asked_to_multiply_none(job, monkeypatch):
    multiplied = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm", "matmul", "linear"):
                multiplied.update(each.dtype for each in args if isinstance(each, torch.Tensor))
            return operation(*args, **kwargs or {})

    monkeypatch.setattr(training, "load_model", partial(load_model, precision="float32"))
    with Watch():
        train(replace(job, steps=1), quietly)
    assert multiplied == {torch.float32}


def test_the_export_drafts_in_the_engine_as_it_did_in_training(tiny_model, trained_drafter):
    held_out, learnt = corpora_of(trained_drafter)
    student = Student(read_drafter_config(trained_drafter), Recipe(), tiny_model.target, learnt, trained_drafter)
    in_training = loop.acceptance_length(student, learnt, torch.arange(tiny.VOCABULARY))
    for corpus, stated in (held_out, read_card(trained_drafter).validation_acceptance_length), (learnt, in_training):
        prompts = [example.tokens[: example.prompt_length].tolist() for example in corpus]
        assert served_acceptance_length(tiny_model, prompts, 16) == pytest.approx(stated, rel=0.05)


def test_a_selector_is_weakened_only_as_far_as_helps(tiny_model, trained_drafter, monkeypatch):
    corpus = corpora_of(trained_drafter)[0]
    student = Student(read_drafter_config(trained_drafter), Recipe(), tiny_model.target, corpus, trained_drafter)
    gate = student.network.candidate_selector.hidden_projection.weight
    learnt = gate.detach().clone()
    monkeypatch.setattr(loop, "acceptance_length", lambda *_: 3 - abs(float(gate.norm() / learnt.norm()) - 0.7))
    assert loop.calibrate_selector(student, corpus, None) == pytest.approx(2.95)
    torch.testing.assert_close(gate.detach(), 0.75 * learnt)


def test_a_block_in_training_sees_nothing_from_its_anchor_on(tiny_model, trained_drafter):
    corpus = corpora_of(trained_drafter)[1]
    student = Student(read_drafter_config(trained_drafter), Recipe(), tiny_model.target, corpus)
    network, example = student.network, corpus[0]
    anchors, length = example.prompt_length + torch.tensor([0, 2, 9]), network.config.dflash.block_size

    def hidden(anchors):
        embedded = tiny_model.target.embed(network.block_tokens(example.tokens[anchors]))
        return network(embedded, ContextAttention(student.contexts([(example, anchors)], length)[0], length))

    torch.testing.assert_close(hidden(anchors), torch.cat([hidden(anchor[None]) for anchor in anchors]))


def test_the_heads_own_gradient_is_torchs():
    torch.manual_seed(0)
    hidden, rows, weights = torch.randn(2, 3, 8, requires_grad=True), torch.randn(20, 8), torch.randn(2, 3, 4)
    log_total, best, _ = losses.logsumexp_and_top_k(hidden, rows, 4)
    ours = log_total.square().sum() + (best * weights).sum()
    theirs = (hidden @ rows.T).logsumexp(-1).square().sum() + ((hidden @ rows.T).topk(4).values * weights).sum()
    torch.testing.assert_close(*((each, torch.autograd.grad(each, hidden)) for each in (ours, theirs)))


def test_a_stopped_run_resumes_to_the_same_drafter(job, tmp_path, monkeypatch):
    unbroken = replace(job, out=tmp_path / "unbroken", work=tmp_path / "unbroken-work")
    train(unbroken, quietly)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(job, stop_at(3))
    monkeypatch.delattr(training, "answer")
    assert steps_shown(job) == [3, 4, 5, 6]
    torch.testing.assert_close(*(load_file(each.out / "model.safetensors") for each in (job, unbroken)))


def test_a_time_budget_covers_answering_and_training_across_a_stop(job, tmp_path, monkeypatch):
    ticks = iter(range(10**6))  # each shard and each step takes a second
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))})
    for module in (loop, training):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(training, "SHARD_PROMPTS", 2)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_MOST_PASSES", 100)
    timed = replace(job, steps=None, minutes=0.2)
    with pytest.raises(KeyboardInterrupt):
        train(timed, stop_at(3))
    card = train(timed, quietly)
    assert (card.prompts, card.steps, card.minutes) == (10, 7, 0.2)


def test_answering_stops_at_the_shard_that_fills_the_disk_budget(job, monkeypatch):
    monkeypatch.setattr(training, "SHARD_PROMPTS", 2)
    whole = train(job, quietly)
    half_gb = sum(path.stat().st_size for path in job.work.glob("answers*")) / 2e9
    assert whole.prompts / 2 <= train(replace(job, disk_gb=half_gb), quietly).prompts < whole.prompts


def test_training_goes_on_from_another_drafter(job, trained_drafter):
    card = train(replace(job, start=str(trained_drafter), steps=1), quietly)
    before, after = (load_file(folder / "model.safetensors") for folder in (trained_drafter, job.out))
    torch.testing.assert_close(before, after, atol=0.01, rtol=0.02)
    assert len(card.started_from) == 64


def test_one_with_no_selector_stays_in_its_own_format(job, tmp_path):
    train(replace(job, start=str(tiny.write_drafter(tmp_path / "first", kind=DFlashDraftModel))), quietly)
    assert not any(DFlashDraftModel.from_pretrained(job.out, output_loading_info=True)[1].values())
    assert load_model(job.model, str(job.out), "cpu").drafter.config.dflash.selector_rank == 0


def test_another_design_or_seed_uses_the_same_answers_but_other_prompts_do_not(job, monkeypatch):
    train(job, quietly)
    monkeypatch.delattr(training, "answer")
    assert steps_shown(replace(job, architecture=Architecture(layers=1, taps=(1,), block_size=3), seed=1))[0] == 0
    assert read_drafter_config(job.out).dflash.target_layer_ids == (1,)
    with pytest.raises(InferenceError, match="holds a run with another"):
        train(replace(job, max_tokens=9), quietly)


def test_more_prompts_start_the_training_afresh(job):
    train(replace(job, limit=10), quietly)
    assert steps_shown(job)[0] == 0


def test_long_prompts_make_shards_shorter(job, monkeypatch):
    monkeypatch.setattr(training, "SHARD_TOKENS", 100)
    train(job, quietly)
    assert max(len(find_shard(path, []).answer_lengths) for path in job.work.glob("answers*")) == 3


def test_a_validation_prompt_is_never_learnt(job, tmp_path):
    (validation := tmp_path / "validation.txt").write_text("Count to 3\nCount to 4\nSomething else")
    card = train(replace(job, validation=validation), quietly)
    assert (card.prompts, card.validation_prompts) == (14, 3)


def test_a_prompt_with_tools_is_answered_as_a_worker_answers_it(ending_model, ending_worker):
    schema = {"type": "object", "properties": {"on": {"type": "boolean"}}, "additionalProperties": False}
    fields = {
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": "required",
    }
    messages = [{"role": "user", "content": "Go"}]
    request = request_for(Prompt("here", messages, fields), ending_model, 40)
    [example] = answer(ending_model.target, [request], [0], ending_model.tokenizer.end_tokens)
    [served] = tiny.answers(Engine(ending_model), request)
    assert example.tokens[example.prompt_length :].tolist() == served
    assert ending_model.tokenizer.decode(served).startswith('<tool_call>\n{"name": "f"')
    assert request.prompt == ending_worker.post({"messages": messages, **fields}, "/tokenize").json()["tokens"]


def test_mistakes_are_found_before_any_work(job, tiny_target, tiny_prompts, trained_drafter, tmp_path):
    other = shutil.copytree(trained_drafter, tmp_path / "other")
    (other / "card.json").write_text(
        json.dumps(json.loads((other / "card.json").read_text()) | {"target_fingerprint": "0"})
    )
    (same := tmp_path / "same.txt").write_text("Hello\n" * 20)
    for change, message in [
        ({"limit": 3}, "Give at least 8"),
        ({"prompts": same}, "Only 1 different"),
        ({"max_tokens": 500}, "line 1: .* do not fit the context"),
        ({"out": tiny_target}, "something other than a drafter"),
        ({"out": tiny_prompts / "below-a-file"}, "Not a directory"),
        ({"start": str(other)}, "made for another target"),
        ({"start": str(trained_drafter), "out": trained_drafter}, "Choose another folder"),
        ({"start": str(trained_drafter), "architecture": Architecture(layers=7)}, "keeps its shape"),
        ({"architecture": Architecture(taps=(3,))}, "layers 0 to 2"),
    ]:
        with pytest.raises(InferenceError, match=message):
            train(replace(job, **change), lambda _: pytest.fail("work began"))


def test_rows_that_cannot_be_used_are_skipped_on_request(job, tiny_prompts, tmp_path):
    unusable = [{"prompt": "long " * 200}, {"prompt": 7}, {"prompt": [10**9], "raw": True}]
    plain = [{"prompt": "Plain text", "raw": True}, {"prompt": [5, 6, 7], "raw": True}]
    (path := tmp_path / "odd.jsonl").write_text(tiny_prompts.read_text() + "\n".join(map(json.dumps, unusable + plain)))
    with pytest.raises(InferenceError, match="line 18"):
        read_prompts(path)
    card = train(replace(job, prompts=path, skips_unusable=True), quietly)
    assert card.prompts + card.validation_prompts == 18


def test_two_runs_cannot_share_a_work_folder(job):
    with filelock.FileLock(job.work / "lock"), pytest.raises(InferenceError, match="Another run"):
        train(job, quietly)


@pytest.mark.parametrize("fault", ["diverged", "No space left"])
def test_the_last_good_checkpoint_survives_a_nan_and_a_full_disk(job, monkeypatch, fault):
    if fault != "diverged" and not Path("/dev/full").exists():
        pytest.skip("This system has no /dev/full.")

    def break_at_step_three(now):
        if now.detail == "step 3" and fault == "diverged":
            patch.setattr(loop, "_HINTED_SHARE", 1e9)
            patch.setattr("draftline_inference.training.losses.attention_hint_loss", lambda *_: torch.nan)
        elif now.detail == "step 3":
            next(job.work.glob("checkpoint*")).with_suffix(".partial").symlink_to("/dev/full")

    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(InferenceError, match=fault):
        train(job, break_at_step_three)
    assert list(job.out.iterdir()) == []
    assert steps_shown(job) == [3, 4, 5, 6]
