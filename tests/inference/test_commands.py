import json
import signal
import socket
import subprocess
import sys
import time

import pytest
import requests
from typer.testing import CliRunner

from draftline.cli import bench, drafter
from draftline_inference.core.errors import InferenceError
from draftline_inference.core.ports import claim_port

DRAFTLINE = [sys.executable, "-m", "draftline"]


def invoke(app, *arguments):
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout)


def test_a_drafter_from_the_train_command_can_be_benchmarked(tiny_target, tiny_prompts, tmp_path):
    common = ["--model", tiny_target, "--prompts", tiny_prompts, "--max-tokens", 8]
    card = invoke(drafter.app, "train", *common, "--out", tmp_path / "drafter", "--steps", 3)
    assert (card["steps"], card["prompts"], card["answer_tokens"]) == (3, 14, 14 * 8)
    report = invoke(bench.app, *common, "--drafter", tmp_path / "drafter", "--limit", 2)
    assert (report["prompts"], report["generated_tokens"], report["identical_outputs"]) == (2, 16, 1)


def test_the_benchmark_reports_a_good_drafter_as_good(tiny_target, trained_drafter, tiny_prompts):
    arguments = ["--model", tiny_target, "--drafter", trained_drafter, "--prompts", tiny_prompts, "--max-tokens", 16]
    report = invoke(bench.app, *arguments, "--drafts", "full")
    assert report["acceptance_length"] > 1.5
    speeds = report["speculative_tokens_per_second"], report["plain_tokens_per_second"]
    assert report["speedup"] == pytest.approx(speeds[0] / speeds[1])


def test_the_benchmark_needs_a_drafter(tiny_target, tiny_prompts):
    with pytest.raises(InferenceError, match="no drafter to measure"):
        invoke(bench.app, "--model", tiny_target, "--prompts", tiny_prompts)


def test_a_host_that_is_no_name_is_refused_with_a_remedy():
    with pytest.raises(InferenceError, match="Choose another --host"):
        claim_port("é..b", 0)


@pytest.mark.process
def test_a_port_in_use_is_one_line_before_the_model_is_looked_for(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [*DRAFTLINE, "worker", "--port", port, "--model", tmp_path / "absent"]
        result = subprocess.run(command, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"Port {port} on 127.0.0.1 is already in use" in line


@pytest.mark.process
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_worker_serves_quietly_and_a_signal_ends_it_cleanly(tiny_target, stop, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("DRAFTLINE_WORKER_API_KEY", "secret")
    monkeypatch.setenv("DRAFTLINE_KERNELS", "torch")  # or on a machine with no compiler it would rightly say so
    command = [*DRAFTLINE, "worker", "--model", tiny_target, "--name", "tiny", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as worker:
        try:
            while not listening(port):
                assert worker.poll() is None, worker.stdout.read()
                time.sleep(0.05)
            url, body = f"http://127.0.0.1:{port}/v1/completions", {"model": "tiny", "prompt": "a", "max_tokens": 4}
            assert requests.post(url, json=body, timeout=30).status_code == 401
            reply = requests.post(url, json=body, headers={"Authorization": "Bearer secret"}, timeout=30).json()
            assert reply["usage"]["completion_tokens"] == 4
            worker.send_signal(stop)
            assert (worker.communicate(timeout=30)[0], worker.returncode) == ("", 0)
        finally:
            worker.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
