"""The ways to install Draftline. Each returns the Python that has it."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import programs

CHECKOUT = Path(__file__).parents[2]
_DESCRIBE = """
import importlib.metadata as metadata, importlib.util, json
packages = ["draftline", "draftline_billing", "draftline_inference", "draftline_web"]
print(json.dumps({
    "origins": [importlib.util.find_spec(name).origin for name in packages],
    "requires": metadata.requires("draftline"),
    "versions": {each.name: each.version for each in metadata.distributions()},
}))
"""


def from_checkout(folder):
    return Path(sys.executable)


def from_wheel(folder):
    # `build` makes the wheel from the source distribution, so a file missing from either is noticed.
    _run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", CHECKOUT, cwd=folder)
    [wheel] = (folder / "dist").glob("*.whl")
    return _install(wheel, folder)


def from_git_url(folder):
    # A repository of the test's own, so that what is installed is the code as it is now, committed or not.
    repository = folder / "draftline.git"
    git = programs.require(shutil.which("git"), "git")
    _run(git, "init", "--bare", repository, cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["add", "--all"], ["commit", "--no-verify", "--message", "Snapshot"]):
        _run(git, "--git-dir", repository, "--work-tree", CHECKOUT, *author, *command, cwd=CHECKOUT)
    return _install(f"git+{repository.as_uri()}", folder)


def _install(source, folder):
    home = folder / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    # Third-party packages are borrowed, to spare the network and gigabytes of disk. Python does not read the
    # .pth files of a folder that is added in this way, so the checkout's editable install does not come along.
    borrowed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    _run(python, "-m", "pip", "install", "--ignore-installed", *offline, source, cwd=folder)
    _check(json.loads(_run(python, "-c", _DESCRIBE, cwd=folder)), home)
    return python


def _check(installed, home):
    for origin in installed["origins"]:
        assert Path(origin).is_relative_to(home), f"{origin} is not from the new environment"
    versions = {canonicalize_name(name): version for name, version in installed["versions"].items()}
    for needed in map(Requirement, installed["requires"]):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            version = versions.get(canonicalize_name(needed.name))
            assert version and version in needed.specifier, f"{needed} is declared, but the tests run on {version}"


def _run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
