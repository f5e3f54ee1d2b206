import pytest
import torch

from draftline_inference.training.loop import Float32Muon


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_it_moves_a_matrix_as_torchs_muon_does(shape):
    def moved(kind):
        torch.manual_seed(0)
        weight = torch.nn.Parameter((before := torch.randn(shape)).clone())
        optimiser = kind([weight], lr=0.1, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw")
        for _ in range(4):
            weight.grad = torch.randn(shape)
            optimiser.step()
        return weight.detach() - before

    ours, theirs = moved(Float32Muon), moved(torch.optim.Muon)
    assert (ours - theirs).norm() < 0.03 * theirs.norm()
