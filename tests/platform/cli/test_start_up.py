import subprocess
import sys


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
