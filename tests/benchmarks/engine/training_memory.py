"""The trainer's peak memory with the usual corpus and with ten times that.

python -m tests.benchmarks.engine.training_memory PROMPTS

Answering so many prompts would take hours, so the first shards of answers stand for all the others. Every
prompt is still read and checked, and each step draws from the whole corpus.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.training import train as training
from draftline_inference.training.corpus import find_shard

USUAL_PROMPTS, VALIDATION_PROMPTS, REAL_SHARDS, STEPS = 10_000, 2, 2, 20


def peak_at(count, prompts):
    rows = [json.loads(line) for line in prompts.read_text(encoding="utf-8").splitlines()]
    answer_afresh = training._answers

    def stand_ins(job, model, wanted, taps):
        real = list(itertools.islice(answer_afresh(job, model, wanted, taps), REAL_SHARDS))
        pairs = zip(training._in_shards(job, model, wanted), itertools.cycle(real), strict=False)
        return (find_shard(shard.path, taps) for _, shard in pairs)

    training._answers = stand_ins
    with tempfile.TemporaryDirectory() as name:
        lines = [
            json.dumps({**row, "messages": [{"role": "system", "content": f"Case {number}"}, *row["messages"]]}) + "\n"
            for number, row in zip(range(count + VALIDATION_PROMPTS), itertools.cycle(rows), strict=False)
        ]
        (held_out := Path(name, "held-out.jsonl")).write_text("".join(lines[count:]))
        (learnt := Path(name, "prompts.jsonl")).write_text("".join(lines[:count]))
        del lines, rows
        files = {"prompts": learnt, "validation": held_out, "out": Path(name, "out"), "work": Path(name, "work")}
        job = training.TrainingJob(model=DEFAULT_MODEL, max_tokens=128, steps=STEPS, validations=1, **files)
        card = training.train(job, lambda _: None)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6
    return {"prompts": card.prompts, "answer_tokens": card.answer_tokens, "peak_mb": peak_mb}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path)
    prompts = parser.parse_args().prompts
    for count in (USUAL_PROMPTS, 10 * USUAL_PROMPTS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(json.dumps(process.submit(peak_at, count, prompts).result()), flush=True)
