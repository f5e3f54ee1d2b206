import subprocess
import sys

import pytest


def test_a_quick_test_cannot_start_a_process():
    with pytest.raises(pytest.fail.Exception, match=r"needs @pytest\.mark\.process"):
        subprocess.run([sys.executable, "--version"])


def test_a_fixture_brings_its_marker(environment, request):
    assert request.node.get_closest_marker("process")
    assert subprocess.run([sys.executable, "--version"], env=environment).returncode == 0
