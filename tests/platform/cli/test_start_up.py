import subprocess
import sys


def test_a_command_starts_without_the_slowest_imports(environment):
    code = "import sys, draftline.cli.main; from draftline.core import startup; startup.set_up_django()\n"
    code += "draftline.cli.admin.commands(); print(*sys.modules)"  # as a staff command does
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True).split())
    assert "draftline.fleet.probe" in loaded
    assert not {"aiohttp", "matplotlib", "torch"} & loaded
