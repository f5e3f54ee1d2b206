"""The GPU check, at its tiny size on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from draftline_inference.engine import acceptance
from draftline_inference.networks import flat_batch
from draftline_inference.training.student import Student
from tests.benchmarks.gpu.__main__ import CHECKS, main

ABSENT = ["aiohttp", "dflash", "django", "llguidance", "msgspec", "pytest", "vllm"]
ON_A_BARE_HOST = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT}))
runpy.run_module("tests.benchmarks.gpu", run_name="__main__")
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("DRAFTLINE_KERNELS", "torch")  # the check sets it, and this puts it back
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments):
        status = main(["--device", "cpu", "--out", str(out := tmp_path / "out.json"), "--only", *arguments])
        return status, json.loads(out.read_text())["checks"]

    return run


@pytest.mark.process
def test_it_passes_on_a_bare_host_and_says_what_it_skipped(tmp_path):
    command = [sys.executable, "-c", ON_A_BARE_HOST, "--device", "cpu", "--out", tmp_path / "out.json"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    checks = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert tuple(checks) == CHECKS
    assert {name: (each["status"], each["cause"]) for name, each in checks.items() if each["status"] != "passed"} == {
        "right.grammar": ("skipped", "This Python lacks llguidance."),
        "plugin.cost": ("skipped", "This Python lacks vllm."),
    }
    step = checks["fast.steps"]["requests"]["8"]["sampled"]
    assert step["break_even_acceptance_length"] == round(step["draft_and_verify_ms"] / step["plain_ms"], 2)


def test_a_faulty_cache_fails_it_and_the_other_checks_still_run(run, monkeypatch):
    tables, spoilt = flat_batch._tables, ["right.logits", "right.greedy_text", "right.eviction", "right.prefix_hit"]
    monkeypatch.setattr(flat_batch, "_tables", lambda *given: [tables(*given)[0], tables(*given)[1][:, ::-1].copy()])
    status, checks = run(*spoilt, "right.grammar")
    assert status == 1
    assert [name for name, each in checks.items() if "transformers" in each.get("cause", "")] == spoilt
    assert (checks["right.grammar"]["status"], checks["fast.steps"]["status"]) == ("passed", "not run")


def test_a_lossy_rule_and_a_drafter_that_learns_nothing_fail_it(run, monkeypatch):
    monkeypatch.setattr(acceptance, "accept_matching", lambda drafts, choices: [*drafts, list(choices)[-1]])
    monkeypatch.setattr(Student, "sync_weights", lambda _: None)
    _, checks = run("right.seeded_text", "right.distribution", "training.train_and_load")
    assert "near tie" in checks["right.seeded_text"]["cause"]
    assert "p-values" in checks["right.distribution"]["cause"]
    assert "the loss went from" in checks["training.train_and_load"]["cause"]


@pytest.mark.process
def test_the_plug_ins_figures_stand_beside_the_verify_step(run, tmp_path, monkeypatch):
    figures = {"requests": {count: {"seeded_ms": 2, "unseeded_ms": 0} for count in "18"}}
    (script := tmp_path / "cost.py").write_text(f"print('A line of log')\nprint({json.dumps(figures)!r})")
    monkeypatch.setattr("tests.benchmarks.gpu.plugin.SCRIPT", script)
    status, checks = run("fast.steps", "plugin.cost", "--vllm-python", sys.executable)
    step_ms = checks["fast.steps"]["requests"]["8"]["greedy"]["draft_and_verify_ms"]
    assert (status, checks["plugin.cost"]["requests"]["8"]["seeded_share"]) == (0, 2 / step_ms)
    script.write_text("raise SystemExit('No such kernel')")
    status, checks = run("plugin.cost", "--vllm-python", sys.executable)
    assert status == 1 and "No such kernel" in checks["plugin.cost"]["cause"]
