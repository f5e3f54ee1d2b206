"""Each gets one clear line, not a traceback."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import one_line_of, run
from tests.support.waiting import free_port

pytestmark = pytest.mark.process


@pytest.mark.parametrize("command", ["up", "serve"])
def test_a_port_in_use(environment, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in one_line_of(run(environment, command, "--port", port))


@pytest.mark.parametrize("command", ["up", "migrate", "jobs"])
def test_a_data_folder_that_cannot_be_written(environment, tmp_path, command):
    (tmp_path / "file").touch()  # permissions would not stop root
    result = run(environment, command, "--data-dir", tmp_path / "file" / "data")
    assert "Cannot write to the data folder" in one_line_of(result)


def test_an_unreachable_hub(environment, tmp_path):
    offline = {**environment, "HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    assert "hub" in one_line_of(run(offline, "up", "--port", free_port())).lower()


def test_a_database_that_is_down(environment):
    down = {**environment, "DATABASE_URL": f"postgresql://me:hunter2@127.0.0.1:{free_port()}/draftline"}
    line = one_line_of(run(down, "migrate"))
    assert "Check DATABASE_URL" in line
    assert "hunter2" not in line


def test_a_data_folder_in_the_home_of_nobody(environment):
    assert "no home folder" in one_line_of(run(environment, "migrate", "--data-dir", "~nobody-here/data"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "localhost:1") for name in ["DATABASE_URL", "REDIS_URL", "DRAFTLINE_PUBLIC_URL"]),
        ("REDIS_URL", "redis://127.0.0.1:1/zero"),
    ],
)
def test_a_malformed_setting(environment, name, value):
    assert f"{name} is not a usable address" in one_line_of(run({**environment, name: value}, "migrate"))


def test_a_missing_option(environment):
    assert "--credit" in one_line_of(run(environment, "admin", "grant", "acme"))


def test_an_audit_of_an_installation_that_does_not_exist(environment, tmp_path):
    expected = "draftline migrate" if "DATABASE_URL" in environment else "There is no database"
    assert expected in one_line_of(run(environment, "audit", "--data-dir", tmp_path / "absent"))


def test_a_machine_without_a_suitable_python(tmp_path):
    script = Path(__file__).parents[3] / "scripts" / "find-python"
    missing = subprocess.run([script], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (missing.returncode, "needs Python 3.11" in missing.stderr) == (1, True)
    (tmp_path / "python3").symlink_to(sys.executable)
    assert subprocess.check_output([script], env={"PATH": str(tmp_path)}, text=True) == f"{tmp_path}/python3\n"
