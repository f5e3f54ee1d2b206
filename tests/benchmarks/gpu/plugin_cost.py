"""Times the plug-in's draw for one verifying step. It runs in vLLM's own Python, and prints one line of JSON."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[3] / "inference/draftline_inference/vllm_plugin"))

import torch
from draftline_vllm.sampling import SeededDraw
from vllm.sampling_params import SamplingParams


def milliseconds(device, vocabulary, requests, rows, is_seeded):
    config = SimpleNamespace(
        model_config=SimpleNamespace(use_fp64_gumbel=False),
        speculative_config=SimpleNamespace(num_speculative_tokens=rows - 1),
    )
    draw = SeededDraw(config, SimpleNamespace(max_num_reqs=requests, vocab_size=vocabulary, device=device))
    for slot in range(requests):  # the Qwen presets' settings, at a temperature that needs its kernel too
        draw.add_request(slot, SamplingParams(temperature=0.7, top_k=20, top_p=0.95, seed=slot if is_seeded else None))
    draw.apply_staged_writes()
    slots = torch.arange(requests)
    step = SimpleNamespace(
        idx_mapping_np=slots.numpy(),
        expanded_idx_mapping=slots.repeat_interleave(rows).to(device),
        pos=torch.arange(requests * rows, device=device),
    )
    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    seconds = []
    for _ in range(21 if device.type == "cuda" else 3):
        logits = torch.randn(requests * rows, vocabulary, device=device)
        finish()
        started = time.perf_counter()
        logits = draw.apply(logits, step)
        finish()
        seconds.append(time.perf_counter() - started)
        assert (logits.isfinite().sum(-1) == (1 if is_seeded else vocabulary)).all()
    return 1000 * statistics.median(seconds[1:])  # the first compiles


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", type=torch.device)
    parser.add_argument("--vocabulary", type=int)
    parser.add_argument("--requests", type=int, nargs="+")
    parser.add_argument("--rows", type=int, help="of each request")
    given = parser.parse_args()
    figures = {
        count: {
            name: milliseconds(given.device, given.vocabulary, count, given.rows, is_seeded)
            for name, is_seeded in (("seeded_ms", True), ("unseeded_ms", False))
        }
        for count in given.requests
    }
    print(json.dumps({"requests": figures}))
