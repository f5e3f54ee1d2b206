"""Runs `draftline` as an operator does: as a process."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from decimal import Decimal

import requests

from tests.support.waiting import free_port, wait_until

DRAFTLINE = [sys.executable, "-P", "-m", "draftline"]
OUR_VARIABLES = ("DRAFTLINE_", "DATABASE_URL", "REDIS_URL")


def embedded_environment(folder):
    """For a new installation that cannot touch the caller's own data."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(OUR_VARIABLES)}
    return {**kept, "DRAFTLINE_DATA_DIR": str(folder)}


def run(environment, *arguments):
    return subprocess.run([*DRAFTLINE, *map(str, arguments)], env=environment, capture_output=True, text=True)


def run_json(environment, *arguments):
    result = run(environment, *arguments, "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout, parse_float=Decimal)


def one_line_of(result):
    """The message of a command that failed as it should: non-zero, with one line."""
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@contextmanager
def running(environment, *arguments, **options):
    with subprocess.Popen([*DRAFTLINE, *map(str, arguments)], env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(environment, *arguments, command="serve", **options):
    """A process whose `url` is ready."""
    port = free_port()
    with running(environment, command, "--port", port, *arguments, **options) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_until(lambda: process.poll() is not None or is_ready(process.url), "the gateway", seconds=90)
        assert process.poll() is None
        yield process


def is_ready(url):
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/readyz").ok
