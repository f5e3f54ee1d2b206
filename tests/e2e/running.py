"""`draftline up` as a child process, driven as an operator would."""

import re
import signal
import subprocess
from contextlib import suppress

import psutil

from tests.support.waiting import free_port, wait_until

START_SECONDS = 600  # a first run downloads the model
STOP_SECONDS = 60
_NEW_KEY = """
import sys
from draftline.core import startup; startup.set_up_django()
from draftline.accounts import organisations
from draftline.accounts.rates import Rates
from draftline.credit import adjustments
from draftline.keys import api_keys
organisation = organisations.create(sys.argv[1])
organisations.set_limits(organisation, None, **Rates()._asdict())
adjustments.grant(organisation, 10**9, None, reason="For a test")
print(api_keys.create(organisation, "First key", None)[1])
"""


class Site:
    def __init__(self, python, environment, folder):
        self.python, self.environment, self.folder = python, environment, folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._program = python.with_name("draftline")
        self._log = folder / "up.log"
        self._process = None

    @property
    def output(self):
        return self._log.read_text()

    @property
    def pid(self):
        return self._process.pid

    def start(self, *options):
        command = [self._program, "up", "--port", str(self.port), *options]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)
        wait_until(self._is_ready, "`draftline up` to be ready", START_SECONDS)

    def printed(self, name):
        """One entry of what `up` printed when it was ready."""
        return re.search(rf"^ *{name} +(.+)$", self.output.partition("Draftline is ready.")[2], re.MULTILINE)[1]

    def draftline(self, *arguments):
        return self.run(self._program, *arguments)

    def run(self, *command, **options):
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def new_key(self, name):
        """That of a new organisation, which has $1 and no rate limits."""
        return self.run(self.python, "-c", _NEW_KEY, name).strip()

    def descendants(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def press_ctrl_c(self):
        """Returns the exit status."""
        self._process.send_signal(signal.SIGINT)
        return self._process.wait(STOP_SECONDS)

    def close(self):
        if self._process and self._process.poll() is None:
            for process in [psutil.Process(self._process.pid), *self.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
        if self._process:
            print(self.output)  # pytest shows it if the test failed

    def _is_ready(self):
        assert self._process.poll() is None, self.output
        return "Ctrl-C stops everything" in self.output
