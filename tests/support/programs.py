"""Finds the programs that tests need beside Python's packages."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

# The headless shell is the same browser without its windows, and takes a third of the CPU.
_CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_MAC_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"


def postgres_folder():
    # Debian and Homebrew keep the server's programs off the PATH.
    installed = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *Path("/opt/homebrew/opt").glob("postgres*/bin/initdb"),
    ]
    for initdb in [*sorted(installed, reverse=True), shutil.which("initdb")]:
        if initdb and (Path(initdb).resolve().parent / "postgres").exists():
            return Path(initdb).resolve().parent
    return None


def redis_server():
    return shutil.which("redis-server") or shutil.which("valkey-server")


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


def s3_server():
    """MinIO: where .ci/run installs it, or on the PATH."""
    return shutil.which(Path(__file__).parents[2] / ".tools/s3/bin/minio") or shutil.which("minio")


def chromium():
    return next(filter(None, map(shutil.which, [os.environ.get("CHROMIUM", ""), *_CHROMIUM_NAMES, _MAC_CHROME])), None)


def has_openmp():
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-fopenmp", "-E", "-x", "c", "-"]
    return (
        shutil.which(command[0])
        and not subprocess.run(command, input=b"#include <omp.h>", capture_output=True).returncode
    )


def require(program, name):
    """Skip a test whose program is missing. In CI, that is a failure."""
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return program
