"""What a supervisor works out on its own machine: its address, and its GPUs' figures."""

import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest

from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting import address, gpus
from draftline_inference.hosting.launch import Launch
from draftline_inference.hosting.process import EngineProcess
from tests.support.waiting import wait_until

LAUNCH = Launch(engine="vllm", command=[], host="0.0.0.0", port=8001, served_model="m", max_concurrency=1)
GIB = 1 << 30
TABLE = "0, GPU-aa11, 1024, 8192, 10\n1, GPU-bb22, 2048, 8192, 50\n2, GPU-cc33, 4096, 8192, 100\n"


@pytest.fixture
def own_url(monkeypatch):
    """With the control plane on another machine. No route is looked up."""
    monkeypatch.setattr(address, "_source_towards", lambda *_: "10.0.0.5")
    return lambda host, advertise: address.own_url(replace(LAUNCH, host=host), "http://control.invalid", advertise)


@pytest.mark.parametrize(
    ("host", "advertise", "url"),
    [
        ("0.0.0.0", None, "http://10.0.0.5:8001"),
        ("10.9.9.9", None, "http://10.9.9.9:8001"),
        ("0.0.0.0", "gpu-1", "http://gpu-1:8001"),
        ("0.0.0.0", "gpu-1:9000", "http://gpu-1:9000"),
        ("::", "fd00::5", "http://[fd00::5]:8001"),
        ("127.0.0.1", "https://gpu-1", "https://gpu-1"),  # behind a proxy
    ],
)
def test_a_workers_address(own_url, host, advertise, url):
    assert own_url(host, advertise) == url


@pytest.mark.parametrize(
    ("host", "advertise", "remedy"),
    [
        *((host, None, "--host 0.0.0.0") for host in ("127.0.0.1", "localhost", "::1")),
        ("127.0.0.1", "10.0.0.5", "--host 0.0.0.0"),
        ("0.0.0.0", "localhost", "no loopback address"),
        *(("0.0.0.0", bad, "--advertise takes") for bad in ("0.0.0.0", "a b", "gpu:port", "ftp://gpu", "http://:1")),
    ],
)
def test_an_address_that_no_gateway_could_reach_is_refused(own_url, host, advertise, remedy):
    with pytest.raises(InferenceError, match=remedy):
        own_url(host, advertise)


def test_loopback_is_right_when_the_control_plane_is_here():
    assert address.own_url(LAUNCH, "http://127.0.0.1:8000", None) == "http://127.0.0.1:8001"


@pytest.mark.parametrize(
    ("visible", "count", "used_gib", "total_gib", "use"),
    [(None, 2, 3, 16, 0.3), ("2,1", None, 6, 16, 0.75), ("2,1", 1, 4, 8, 1), ("GPU-bb", 1, 2, 8, 0.5)],
)
def test_only_the_workers_own_gpus_count(visible, count, used_gib, total_gib, use):
    assert gpus.figures_in(TABLE, visible, count) == {
        "gpu_memory_used_bytes": used_gib * GIB,
        "gpu_memory_total_bytes": total_gib * GIB,
        "gpu_utilization": use,
    }


def test_what_nvidia_smi_does_not_know_is_left_out():
    assert gpus.figures_in("0, GPU-aa11, [N/A], [N/A], 96\n", None, 1) == {"gpu_utilization": 0.96}
    assert gpus.figures_in(TABLE, "", None) == gpus.figures_in("No devices were found", None, None) == {}


def test_nvidia_smi_is_asked_where_there_is_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    launch = replace(LAUNCH, environment={"CUDA_VISIBLE_DEVICES": "1"})
    assert asyncio.run(gpus.read(launch)) == {}
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{TABLE}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert asyncio.run(gpus.read(launch))["gpu_utilization"] == 0.5
    on_torch = replace(LAUNCH, engine="torch", environment={"CUDA_VISIBLE_DEVICES": "1,2"})
    for device, use in (("cuda", 0.5), ("cuda:1", 1), ("cpu", None)):
        assert asyncio.run(gpus.read(on_torch, f'{{"device":"{device}"}}')).get("gpu_utilization") == use


def test_an_engine_numbers_gpus_as_nvidia_smi_does(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    command = ["/bin/sh", "-c", 'printf %s "$CUDA_DEVICE_ORDER" > "$0"', str(tmp_path / "order")]
    engine = EngineProcess(replace(LAUNCH, command=command), [])
    wait_until(lambda: engine.ending, "its end")
    engine.kill()
    assert (tmp_path / "order").read_text() == "PCI_BUS_ID"


@pytest.mark.process
def test_the_supervisor_imports_neither_torch_nor_django():
    code = "import sys, draftline_inference.hosting.supervisor; assert not {'torch', 'django'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
