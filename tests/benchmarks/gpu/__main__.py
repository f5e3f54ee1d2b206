"""Checks that the torch engine is right on a GPU, and measures how fast it is. See CONTRIBUTING.md."""

import argparse
import json
import os
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from tests.benchmarks.gpu import bare_host

# Each is a function, in the module of its part, that takes the rig and returns figures. It fails by raising.
CHECKS = (
    "right.logits",
    "right.greedy_text",
    "right.seeded_text",
    "right.copied_text",
    "right.distribution",
    "right.eviction",
    "right.prefix_hit",
    "right.grammar",
    "right.out_of_memory",
    "fast.steps",
    "fast.prefill",
    "fast.transformers_steps",
    "fast.weights_read",
    "training.train_and_load",
    "plugin.cost",
)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", default="auto", help="the size is Qwen3-8B's on CUDA, and tiny elsewhere")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--vllm-python", help="a Python that has vLLM (default: this one, if it has)")
    options = parser.parse_args(arguments)

    os.environ["DRAFTLINE_KERNELS"] = "torch"  # so that a CPU runs the code that a GPU does
    missing = bare_host.prepare()
    from draftline_inference.core.errors import InferenceError
    from tests.benchmarks.gpu.rig import Rig

    checks = {name: {"status": "not run"} for name in CHECKS}
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        try:
            rig = Rig(options.device, Path(folder), options.vllm_python, checks)
            report = rig.describe() | {"missing_packages": missing, "checks": checks}
            write(options.out, report)
        except (InferenceError, OSError) as error:
            parser.error(str(error))
        for name in (each for each in CHECKS if each in options.only):
            checks[name] = result = run(name, rig)
            write(options.out, report)
            print(f"{name}: {result['status']} in {result['seconds']} s. {result.get('cause', '')}", flush=True)
    statuses = {each["status"] for each in checks.values()}
    return int("failed" in statuses or "passed" not in statuses)


def run(name, rig):
    part, function = name.split(".")
    started = time.monotonic()
    try:
        result = {"status": "passed", **getattr(import_module(f"tests.benchmarks.gpu.{part}"), function)(rig)}
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in bare_host.OPTIONAL:
            result = {"status": "skipped", "cause": f"This Python lacks {error.name.partition('.')[0]}."}
        else:
            traceback.print_exc()
            result = {"status": "failed", "cause": f"{type(error).__name__}: {error}"}
    return result | {"seconds": round(time.monotonic() - started, 1)}


def write(path, report):
    """Whole or not at all, so that a run which is killed keeps what it had found."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(report, indent=2) + "\n")
    partial.replace(path)


if __name__ == "__main__":
    sys.exit(main())
