import subprocess
import sys

import pytest

from draftline.cli import admin
from tests.support.commands import run


def test_a_command_starts_without_the_slowest_imports(environment):
    code = "import sys, draftline.cli.main; from draftline.core import startup; startup.set_up_django()\n"
    code += "draftline.cli.admin.commands(); print(*sys.modules)"  # as a staff command does
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True).split())
    assert "draftline.fleet.probe" in loaded
    assert not {"aiohttp", "matplotlib", "torch"} & loaded


def test_a_staff_command_loads_only_its_own_concept(environment):
    code = "import sys, draftline.cli.main; draftline.cli.admin.commands('list-pools'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True).split())
    assert "draftline.fleet.pools.commands" in loaded
    assert not {"draftline.teams.commands", "draftline_web.admin", "stripe", "drf_spectacular.plumbing"} & loaded


def test_each_staff_command_is_listed_under_its_concept():
    for names in admin.BY_CONCEPT.values():
        assert set(admin.commands(names.split()[0])) == set(names.split())


@pytest.mark.parametrize("words", [["--help"], ["grant", "--help"]])
def test_help_needs_no_usable_settings_and_writes_nothing(environment, tmp_path, words):
    unusable = {"DRAFTLINE_ENV": "production", "DATABASE_URL": "junk", "DRAFTLINE_DATA_DIR": str(tmp_path / "unused")}
    result = run({**environment, **unusable}, "admin", *words)
    assert (result.returncode, result.stderr) == (0, "") and "Give an organisation credit" in result.stdout
    assert not (tmp_path / "unused").exists()
