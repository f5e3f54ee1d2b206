"""Our own kernels, built for this CPU and for lesser ones."""

import platform

import pytest
import torch

from draftline_inference.kernels import dispatch
from draftline_inference.networks.cache import Span
from draftline_inference.networks.target import Target
from tests.inference import tiny

CPU = torch.device("cpu")
MACHINES = ["native", *(["x86-64-v3", "x86-64"] if platform.machine() == "x86_64" else [])]
PRECISIONS = {"float32": 1e-5, "bfloat16": 1e-2, "int8": 4e-2}  # with the error allowed, as a share of the result


@pytest.fixture(params=MACHINES, autouse=True)
def _machine(request, monkeypatch, compiler):
    monkeypatch.setenv("DRAFTLINE_CFLAGS", f"-march={request.param}")


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    return tiny.write_target(tmp_path_factory.mktemp("qwen3"), family="Qwen3", num_attention_heads=6, hidden_size=42)


@pytest.fixture
def threads():
    usual = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(usual)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_product_is_right_at_awkward_sizes_and_scales(precision):
    torch.manual_seed(0)
    for outputs, inputs, count in [(1, 2, 1), (33, 70, 9), (4100, 6, 3), (5, 20_000, 17)]:
        weight, bias = torch.randn(outputs, inputs).bfloat16(), torch.randn(outputs)
        rows = torch.randn(count, inputs) * torch.logspace(-3, 4, count)[:, None]
        weight[0], rows[-1] = 3, 1e4  # the largest sum that integers can be asked for
        exact = rows.double() @ weight.double().T + bias
        error = dispatch.choose(CPU, precision, weight.dtype).linear(weight, bias)(rows) - exact
        assert (error.norm(dim=1) / exact.norm(dim=1)).max() < max(PRECISIONS[precision], inputs * 2e-8)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_rows_logits_are_the_same_to_the_bit_however_it_is_read(qwen3, precision, threads):
    target, tokens = Target(qwen3, CPU, precision), torch.randint(256, (150,)).tolist()
    whole = target.run([Span(tokens, 0, range(5))], target.new_cache(5), [1])
    store, hidden, features, start = target.new_cache(9), [], [], 0
    store.keys.fill_(torch.nan), store.values.fill_(torch.nan)  # as a request that failed may leave them
    for count in [1, 30, 2, 8, 1, 7, 3, 64, 5, 29]:
        threads(1 + count % 3)
        rejected = [7] * (count % 4)
        own = Span(tokens[start : start + count] + rejected, start, [8, 2, 5, 0, 3])
        reading = target.run([Span([9] * (count + 1), 0, [1, 4, 6]), own], store, [1])
        hidden.append(target.head(reading.hidden)[count + 1 :][:count])
        features.append(reading.features[count + 1 :][:count])
        start += count
    assert target.is_batch_invariant
    assert torch.equal(torch.cat(hidden), target.head(whole.hidden))
    assert torch.equal(torch.cat(features), whole.features)


def test_a_pass_agrees_with_torchs(qwen3, monkeypatch):
    def logits():
        target = Target(qwen3, CPU)
        return target.head(target.run([Span(list(range(100)), 0, range(4))], target.new_cache(4)).hidden)

    ours = logits()
    monkeypatch.setenv("DRAFTLINE_KERNELS", "torch")
    assert 0 < (ours - logits()).abs().max() < 1e-3


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_row_that_is_not_finite_stays_so_and_spoils_no_other(precision):
    rows = torch.ones(3, 64)
    rows[1, 5], rows[2, 40] = torch.nan, torch.inf
    product = dispatch.choose(CPU, precision, torch.bfloat16).linear(torch.ones(8, 64).bfloat16())(rows)
    assert product.isfinite().any(1).tolist() == [True, False, False]


@pytest.mark.parametrize("span", [Span([1] * 33, 0, [0]), Span([1], 0, [2]), Span([1], -1, [0]), Span([1], 0, [-1])])
def test_a_span_outside_its_store_never_reaches_c(qwen3, span):
    target = Target(qwen3, CPU)
    with pytest.raises(ValueError, match="does not lie in"):
        target.run([span], target.new_cache(2))
