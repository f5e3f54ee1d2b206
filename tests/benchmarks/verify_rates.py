"""How often `draftline verify` fails each kind of host, on 1,000 simulated runs over stored logits of the real model.

python -m tests.benchmarks.verify_rates FOLDER [SAMPLE_SIZE ...]

The bfloat16 engine answers the check's prompts under each fault, so that contexts are those that the fault leads to.
Its logits give the host's chances at each position, and the float32 reference gives each token's stretch. FOLDER keeps
what is drawn from them, so that trying another sample size needs no model. The test of greedy text has no chance in
it, so it is run once for each host, and reported apart.
"""

import json
import sys
from collections import defaultdict
from dataclasses import asdict
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from draftline.cli.verify import DEFAULT_TOKENS
from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import Request, SamplingParams
from draftline_inference.engine.sampling import Sampler, probabilities
from draftline_inference.verify import greedy, prompts, uniformity
from draftline_inference.verify.reference import Reference
from draftline_inference.verify.sample import ANSWER_TOKENS

RUNS = 1000
ROUNDS = 2  # answers to each prompt
DRAWS = 1000  # at each stored position
CASES = {
    "honest": SamplingParams(),
    "relaxed, top 3": SamplingParams(relaxed_top_k=3),
    "top-p 0.9": SamplingParams(top_p=0.9),
    "top-k 20": SamplingParams(top_k=20),
    "temperature 0.85": SamplingParams(temperature=0.85),
    "temperature 1.15": SamplingParams(temperature=1.15),
}
ROUNDED = "honest, logits in bfloat16 too"


@cache
def models():
    return load_model(DEFAULT_MODEL, None, "cpu", "bfloat16"), Reference(DEFAULT_MODEL, "cpu")


def generate(sampling, asked, max_tokens, at_once):
    """Each answer's prompt and tokens, and at each position the engine's logits and what any draft was drawn from."""
    (model, reference), rows, verify = models(), defaultdict(list), Sampler.verify

    def recording(sampler, draft, logits, position):
        tokens = verify(sampler, draft, logits, position)
        rows[sampler] += zip(logits[: len(tokens)].copy(), [*draft.drawn_from, None], strict=False)
        return tokens

    # Only relaxed mode depends on the drafter.
    engine = Engine(model, max_running=at_once, seed=0)
    speculate = bool(sampling.relaxed_top_k)
    added = [engine.add(Request(reference.encode(each), sampling, max_tokens, speculate=speculate)) for each in asked]
    with patch.object(Sampler, "verify", recording):
        while engine.busy:
            engine.step()
    return [(each.request.prompt, each.answer, rows[each.sampler]) for each in added]


def host_chances(logits, drafted, sampling):
    own = probabilities(logits, sampling)
    if not (sampling.relaxed_top_k and drafted):
        return own
    accepted = np.zeros_like(own)
    accepted[drafted[0]] = drafted[1]
    accepted[logits < np.partition(logits, -sampling.relaxed_top_k)[-sampling.relaxed_top_k]] = 0
    return accepted + max(0, 1 - accepted.sum()) * own


def store(case, folder, rng):
    sampling, reference = CASES[case], models()[1]
    scored, places, lengths = reference.vocabulary.scored, defaultdict(list), []
    for prompt, answer, rows in generate(sampling, prompts.OPEN * ROUNDS, ANSWER_TOKENS, at_once=4):
        lengths.append(scored[answer].sum())
        for token, expected, (logits, drafted) in zip(
            answer, reference.probabilities(prompt, answer), rows, strict=False
        ):
            if not scored[token]:
                continue
            hosts = {case: logits}
            if case == "honest":
                hosts[ROUNDED] = torch.from_numpy(logits).bfloat16().float().numpy()
            ordered = np.sort(expected)[::-1]
            for name, own in hosts.items():
                cumulative = (host_chances(own, drafted, sampling) * scored).cumsum()
                drawn = cumulative.searchsorted(rng.random(DRAWS) * cumulative[-1], "right")
                places[name].append(rng.uniform(*uniformity.cdf_intervals(ordered, expected[drawn])))
    for name, own in places.items():
        np.savez(folder / f"{name}.npz", places=np.array(own, np.float32), lengths=lengths)


def store_greedy(path):
    reference, found = models()[1], defaultdict(list)
    for top_k in 0, 2, 3, 10:
        sampling = SamplingParams(temperature=0, relaxed_top_k=top_k)
        for prompt, answer, rows in generate(sampling, prompts.PREDICTABLE, greedy.ANSWER_TOKENS, at_once=1):
            found[f"relaxed, top {top_k}" if top_k else "honest"] += greedy.gaps(reference, prompt, answer)
            if not top_k:  # the most that rounding moves the gap between two tokens that could come first
                for expected, (logits, _) in zip(reference.probabilities(prompt, answer), rows, strict=False):
                    best = np.argpartition(expected, -5)[-5:]
                    moved = torch.from_numpy(logits[best]).bfloat16().float().numpy() - np.log(expected[best])
                    found["rounding"].append(float(np.ptp(moved)))
    path.write_text(json.dumps(found))


def simulate(path, size, rng):
    """A run takes whole answers at random, as some leave more choice than others, and a new token at each position."""
    stored = np.load(path)
    places = stored["places"]
    answers = np.split(np.arange(len(places)), stored["lengths"].cumsum()[:-1])
    failures = 0
    for _ in range(RUNS):
        positions = []
        while len(positions) < size:
            positions.extend(answers[rng.integers(len(answers))])
        run = places[positions[:size], rng.integers(DRAWS, size=size)].astype(np.float64)
        failures += not all(each.passed for each in uniformity.judge(run))
    everything = uniformity.judge(places.ravel().astype(np.float64))
    return {"failed": failures, "positions": len(places)} | {each.test: round(each.observed, 4) for each in everything}


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for case in (*CASES, ROUNDED):
        if not (path := folder / f"{case}.npz").exists():
            store("honest" if case == ROUNDED else case, folder, rng)
        for size in map(int, sys.argv[2:] or [DEFAULT_TOKENS]):
            print(json.dumps({"case": case, "tokens": size} | simulate(path, size, rng)), flush=True)
    if not (path := folder / "greedy.json").exists():
        store_greedy(path)
    for case, gaps in json.loads(path.read_text()).items():
        print(json.dumps({"greedy": case, "widest_gap": round(max(gaps), 3)} | asdict(greedy.judge(gaps))))
