"""The CUDA runner, with torch's kernels on the CPU, against the CPU runner with ours."""

import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Failure, Request, SamplingParams
from draftline_inference.engine.runners import cpu, cuda
from draftline_inference.engine.sampling import Draft
from draftline_inference.kernels.dispatch import pick_device
from draftline_inference.networks import flat_batch
from draftline_inference.networks.cache import Span
from draftline_inference.networks.graphs import Graphs
from tests.inference import tiny
from tests.inference.recording import record_on_the_cpu

COSTS = PassCosts(rows=[1, 24, 64], passes=[8.0, 9.0, 30.0], position=0, drafter=0.1, block_row=0)
SAMPLINGS = [
    GREEDY,
    SamplingParams(seed=1),
    SamplingParams(0.5, top_p=0.8, top_k=20, seed=2),
    SamplingParams(0.7, min_p=0.2, seed=-3),
    SamplingParams(seed=4, repetition_penalty=1.3),
    replace(GREEDY, logit_bias={7: 3}),
]


@pytest.fixture(scope="module")
def as_on_cuda(tiny_target, trained_drafter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRAFTLINE_KERNELS", "torch")
        return replace(load_model(str(tiny_target), str(trained_drafter), "cpu"), runner=cuda.CudaRunner)


@pytest.mark.parametrize("with_graphs", [False, True], ids=["kernel by kernel", "graphs"])
def test_its_answers_are_the_cpu_runners(tiny_model, as_on_cuda, monkeypatch, with_graphs, caplog):
    monkeypatch.setattr(cpu, "Sampler", cuda.HashingSampler)  # the same noise
    recordings = record_on_the_cpu(monkeypatch) if with_graphs else []
    chat = tiny_model.tokenizer.encode_chat([{"role": "user", "content": "Count to 5"}])
    prompts = [chat, [9], list(range(200)), chat, [4, 5] * 20, list(range(60))]
    requests = [Request(*each, 24, logprobs=1) for each in zip(prompts, SAMPLINGS, strict=True)]
    expected = tiny.run(Engine(tiny_model), *(replace(each, speculate=False) for each in requests))
    requests[2] = replace(requests[2], prediction=expected[2][0].answer)
    finished = tiny.run(Engine(as_on_cuda, costs=COSTS, cache_tokens=1024), *requests)
    assert [each.answer for each, _ in finished] == [each.answer for each, _ in expected]
    ours, theirs = (
        [it.logprob for _, own in each for step in own for it in step.logprobs] for each in (finished, expected)
    )
    assert ours == pytest.approx(theirs, abs=1e-3)
    accepted = {name for _, own in finished for name, it in own[-1].speculation.proposers.items() if it.accepted}
    assert accepted >= {"drafter", "prediction"}
    assert not caplog.records
    assert (sum(each.replays > 1 for each in recordings) >= 2) == with_graphs


def test_it_draws_what_the_cpu_would_under_every_setting():
    rng, logits = random.Random(0), (torch.randn(200, 300, generator=torch.Generator().manual_seed(0)) * 3).bfloat16()
    options = [1e-4, 0.5, 2.0], [1.0, 0.9, 0.3, 0.0], [0, 1, 20, 999], range(-50, 50), [0.0, 0.1, 1.0]
    samplings = [SamplingParams(*map(rng.choice, options)) for _ in logits]
    expected = [
        cuda.HashingSampler(each, 300, None, None).verify(Draft(), row[None].float().numpy(), position)[0]
        for position, (each, row) in enumerate(zip(samplings, logits, strict=True))
    ]
    assert cuda.draw(logits, samplings, range(len(logits))).tolist() == expected
    assert expected != logits.argmax(1).tolist()


def test_a_step_attends_once_a_layer_and_brings_no_logits_back(as_on_cuda, monkeypatch):
    engine, calls, attend = Engine(as_on_cuda, 16, cache_tokens=1024), [], functional.scaled_dot_product_attention
    for first in range(16):
        engine.add(Request([first] * (1 + first % 5), SamplingParams(top_p=0.9)))
    engine.step()
    monkeypatch.setattr(functional, "scaled_dot_product_attention", lambda *given: calls.append(1) or attend(*given))
    monkeypatch.setattr(cuda, "choose_on_cpu", None)
    assert [type(each) for each in engine.step().values()].count(Failure) == 0
    assert len(calls) == as_on_cuda.target.config.num_hidden_layers + as_on_cuda.drafter.config.num_hidden_layers


def test_logits_that_are_not_finite_fail_only_their_request(as_on_cuda, monkeypatch):
    healthy, embedding = Request([1, 2], SamplingParams(seed=0), 4), as_on_cuda.target.embedding.clone()
    embedding[99] = torch.nan
    monkeypatch.setattr(as_on_cuda.target, "embedding", embedding)
    *broken, (beside, _) = tiny.run(Engine(as_on_cuda), Request([99], GREEDY), replace(healthy, prompt=[99]), healthy)
    assert [type(updates[-1]) for _, updates in broken] == [Failure, Failure]
    assert [beside.answer] == tiny.answers(Engine(as_on_cuda), healthy)


@pytest.mark.parametrize("span", [Span([10**6], 0, [0]), Span([-1], 0, [0]), Span([1], 0, [2])])
def test_a_bad_index_never_reaches_the_device(as_on_cuda, span):
    with pytest.raises(ValueError, match=r"outside the vocabulary|does not lie in"):
        as_on_cuda.target.run([span], as_on_cuda.target.new_cache(2))


def test_a_pass_that_cannot_be_recorded_still_runs(monkeypatch, caplog):
    record_on_the_cpu(monkeypatch)
    graphs = Graphs(torch.device("cpu"))
    assert [graphs.run("waits", lambda x: [x * x.item()], [torch.tensor(n)])[0] for n in range(4)] == [0, 1, 4, 9]
    assert len(caplog.records) == 1


def test_a_shape_that_keeps_coming_displaces_the_graph_that_is_longest_unused(monkeypatch):
    recordings, graphs = record_on_the_cpu(monkeypatch), Graphs(torch.device("cpu"))
    monkeypatch.setattr("draftline_inference.networks.graphs._MOST_GRAPHS", 2)
    for size in [1, 1, 2, 2, 1, *[3] * 33, 1, 2]:
        assert graphs.run("sum", lambda x: [x.sum()], [torch.ones(size)]) == [size]
    assert [each.replays for each in recordings] == [3, 1, 2]


def test_short_contexts_are_not_padded_to_a_long_ones_length():
    short, long = (Span([1], length, range(512)) for length in (100, 16_000))
    assert flat_batch.padded([short] * 7, 0)[2].shape == (8, 8)
    assert flat_batch.padded([long, *[short] * 7], 0) is None
    assert [pages.shape for pages in flat_batch.grouped([long, *[short] * 7])[2::2]] == [(1, 501), (7, 4)]


def test_auto_never_picks_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert (pick_device("auto").type, pick_device("mps").type) == ("cpu", "mps")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert pick_device("auto").type == "cuda"
