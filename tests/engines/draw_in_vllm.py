"""Runs in vLLM's Python: the plug-in's draw, before vLLM's own kernels at their real block sizes. Prints JSON."""

import json
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[2] / "inference/draftline_inference/vllm_plugin"))

import torch
import triton.language as tl
from draftline_vllm.sampling import SeededDraw
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample
from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils as rejection

VOCABULARY = 17_000  # three blocks of the widest kernel, so that most are wholly masked
DRAFTS, SEEDED, UNSEEDED = 3, 0, 1

rejection.tldevice = SimpleNamespace(log1p=lambda x: tl.log(1.0 + x))  # the interpreter has no libdevice
torch.manual_seed(0)
config = SimpleNamespace(
    model_config=SimpleNamespace(use_fp64_gumbel=False),
    speculative_config=SimpleNamespace(num_speculative_tokens=DRAFTS),
)
draw = SeededDraw(config, SimpleNamespace(max_num_reqs=2, vocab_size=VOCABULARY, device=torch.device("cpu")))
draw.add_request(UNSEEDED, SamplingParams(seed=2))  # an earlier request in that slot
draw.add_request(UNSEEDED, SamplingParams())
draw.add_request(SEEDED, SamplingParams(seed=1))
draw.apply_staged_writes()


def applied(logits, slots):
    requests = slots.unique_consecutive().numpy()
    step = SimpleNamespace(idx_mapping_np=requests, expanded_idx_mapping=slots, pos=torch.arange(len(slots)))
    return draw.apply(logits.clone(), step)


def in_a_mixed_batch():
    """The seeded request has fewer rows than it could, so the plug-in takes up some of the other's too."""
    logits = torch.randn(5, VOCABULARY)
    after = applied(logits, torch.tensor([UNSEEDED] * 4 + [SEEDED], dtype=torch.int32))
    return {
        "unseeded_is_untouched": torch.equal(after[:4], logits[:4]),
        "seeded_tokens": int(after[4].isfinite().sum()),
    }


def verified(by_block, is_probabilistic, right_drafts):
    """What rejection sampling gives after the plug-in, and what vLLM would have drawn with no drafter."""
    rows = DRAFTS + 1
    logits, slots, places = 3 * torch.randn(rows, VOCABULARY), torch.zeros(rows, dtype=torch.int32), torch.arange(rows)
    temperatures, seeds = torch.ones(2), torch.ones(2, dtype=torch.int64)
    plain = gumbel_sample(logits, slots, temperatures, seeds, places, apply_temperature=False, is_drafting=False)
    inputs = torch.cat([torch.tensor([5]), plain[:DRAFTS]]).int()
    inputs[1 + right_drafts :] = (inputs[1 + right_drafts :] + VOCABULARY // 2) % VOCABULARY
    of_drafter = SimpleNamespace(values=(logits[:DRAFTS] + torch.randn(DRAFTS, VOCABULARY))[None], row_mapping=None)
    sampled, count = rejection.rejection_sample(
        *(applied(logits, slots), of_drafter if is_probabilistic else None, inputs, torch.tensor([0, rows]).int()),
        *(places, slots[:1], slots, places.int(), temperatures, seeds, DRAFTS),
        use_block_verification=by_block,
        skip_masked_vocab_blocks=True,
    )
    return sampled[0, : int(count)].tolist(), plain[: right_drafts + 1].tolist()


cases = product((False, True), (False, True), range(DRAFTS + 1))
print(json.dumps({"mixed": in_a_mixed_batch(), "verified": [verified(*case) for case in cases]}))
