"""The vLLM plug-in's cost beside a draft-and-verify step. `plugin_cost.py` measures it, in vLLM's own Python."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

SCRIPT = Path(__file__).with_name("plugin_cost.py")
TIMEOUT_SECONDS = 150


def cost(rig):
    if not (rig.vllm_python or find_spec("vllm")):
        raise ModuleNotFoundError(name="vllm")
    size = rig.size
    options = ["--device", rig.device, "--vocabulary", size.plugin_vocabulary]
    options += ["--requests", *size.requests, "--rows", size.drafter.block_size]
    rig.release_memory()
    command = [rig.vllm_python or sys.executable, SCRIPT, *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert done.returncode == 0, f"{SCRIPT.name} ended with status {done.returncode}: {done.stderr[-1000:]}"
    figures = json.loads(done.stdout.splitlines()[-1])["requests"]
    for count, steps in rig.results["fast.steps"].get("requests", {}).items():
        # The greedy step, because the sampled one is mostly NumPy's time, which would flatter the plug-in.
        step_ms = steps["greedy"]["draft_and_verify_ms"]
        figures[count] |= {"draft_and_verify_ms": step_ms, "seeded_share": figures[count]["seeded_ms"] / step_ms}
    return {"vocabulary": size.plugin_vocabulary, "requests": figures}
