"""A pytest plugin that decides which tests run, in what order and in how many processes.

pyproject.toml describes the markers. A test gets most of them from the fixtures that it uses.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

SLOW = ("browser", "model", "process")  # slowest first
QUICK = f"not ({' or '.join(SLOW)} or repeat)"
MARKER_OF_FIXTURE = {
    "browser": "browser",
    "real_model": "model",
    "environment": "process",
    "own_postgres": "process",
    "own_redis": "process",
    "shop": "postgres",
}
MOST_WORKERS = 8  # each loads torch and Django
TESTS = Path(__file__).parents[1]

_POPEN = subprocess.Popen.__init__


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """With no path, the quick tests run on all cores. With paths, all that they hold runs, in this process."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.markexpr = config.option.markexpr or QUICK
        if config.option.numprocesses is None and not hasattr(config, "workerinput"):
            config.option.numprocesses = "auto"
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests spend part of their time waiting."""
    return min((yield) + 1, MOST_WORKERS)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKER_OF_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKER_OF_FIXTURE[fixture])
    position = {item: number for number, item in enumerate(items)}
    yield
    # The slow files go first, so that no worker is left alone with one at the end. A file's tests stay in order.
    slow = {marker: {item.path for item in items if item.get_closest_marker(marker)} for marker in SLOW}
    items.sort(key=lambda item: ([item.path not in slow[marker] for marker in SLOW], position[item]))


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == QUICK:
        terminalreporter.line("Left out: repeats, and the tests that start a process, a browser or a real model.")
        terminalreporter.line("To run those, name their file or folder, or use `make test`.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fails a quick test that starts a process."""
    if any(map(item.get_closest_marker, SLOW)):
        return (yield)
    with patch.object(subprocess.Popen, "__init__", _refuse_process):
        return (yield)


@contextmanager
def processes_allowed():
    """For a process that makes no test slow: it takes an instant, or its result is kept."""
    with patch.object(subprocess.Popen, "__init__", _POPEN):
        yield


def _refuse_process(popen, args, *more, **options):
    caller = sys._getframe(1)
    while caller.f_globals["__name__"] == "subprocess":
        caller = caller.f_back
    # Libraries and the engine ask the system's own programs short questions, which do not count.
    if Path(caller.f_code.co_filename).is_relative_to(TESTS) or os.fspath(args[0]) == sys.executable:
        pytest.fail(f"This test starts a process, so it needs @pytest.mark.process: {args}")
    _POPEN(popen, args, *more, **options)
